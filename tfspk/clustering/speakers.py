"""Clusters the clips of a corpus into speakers, at a threshold that suits those clips."""

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.silence import without_silence
from tfspk.audio.waveform import Audio
from tfspk.clustering.linkage import (
    BLOCK_SIZE,
    Clusters,
    Indices,
    Merge,
    labels_after,
    merge_in_blocks,
)
from tfspk.clustering.similarity import SimilarityScale
from tfspk.corpus import Corpus
from tfspk.embedding.embedder import Embedder
from tfspk.scoring.backend import unit_length

# Most pairs of speakers are less similar than these, and most sessions of one speaker more so.
_THRESHOLDS = np.arange(10, 16) / 20
_MAX_DISTANCE = 1.2  # For the silhouette, a distance is this minus the similarity.
_SILHOUETTE_BLOCKS = 4
_SCALE_CLIPS, _SCALE_SECONDS = 32, 6  # How much audio the scale is measured on.
MOST_WEIGHT = 10  # In seconds. A longer clip is no better evidence, since it is still one session.
_MOST_ROUNDS, _LEAST_PROGRESS = 40, 0.001


def find_speakers(embedder: Embedder, corpus: Corpus, vectors: NDArray) -> Indices:
    """Each row's speaker, numbered from 0, for a corpus whose embeddings are at hand."""
    hop = 1 if isinstance(corpus.content, Audio) else embedder.card.params.frontend.hop_samples
    seconds = corpus.lengths * hop / embedder.card.sample_rate
    scale, weights = measure_scale(embedder, corpus, vectors), np.minimum(seconds, MOST_WEIGHT)
    return cluster_clips(Clusters.singletons(scale, scale.points(vectors, seconds), weights))


def measure_scale(embedder: Embedder, corpus: Corpus, vectors: NDArray) -> SimilarityScale:
    if isinstance(corpus.content, Audio):
        rate = corpus.content.sample_rate
        rows = np.unique(np.linspace(0, len(corpus) - 1, _SCALE_CLIPS).astype(np.intp)).tolist()
        sounds = (without_silence(corpus.waveform(row)) for row in rows)
        clips = [sound.read(0, _SCALE_SECONDS * rate) for sound in sounds]
        return SimilarityScale.measure(clips, rate, embedder)
    # Stored features cannot be played at another speed. So the median pair of clips is taken to be
    # two speakers, and a clip and its nearest neighbour to be one.
    unit = unit_length(vectors[:: len(vectors) // BLOCK_SIZE + 1])
    cosines = np.sort(unit @ unit.T)
    same, different = float(np.median(cosines[:, -min(2, len(unit))])), float(np.median(cosines))
    hop = embedder.card.params.frontend.hop_samples / embedder.card.sample_rate
    return SimilarityScale.from_cosines(same, different, float(np.median(corpus.lengths)) * hop)


def cluster_clips(
    clips: Clusters, threshold: float | None = None, count: int | None = None
) -> Indices:
    """Each clip's speaker. The speaker with the most clips is number 0.

    Merging stops at `count` speakers, or else where no two clusters reach the `threshold` of
    similarity. By default, the threshold is chosen to suit the clips.
    """
    rounds = _Rounds(threshold, count)
    labels = merge_in_blocks(clips, rounds.split, rounds.choose)[1]
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


class _Rounds:
    """Steers `merge_in_blocks` over clips in no order, so each round finds new neighbours."""

    def __init__(self, threshold: float | None, count: int | None) -> None:
        self._threshold, self._count, self._random = threshold, count, np.random.default_rng(0)
        self._done, self._is_stalled, self._is_finished = 0, False, False

    def split(self, clusters: Clusters) -> list[Indices]:
        """Halves the rows again and again, along a direction in which they spread widely."""
        blocks, waiting = [], [] if self._is_finished else [np.arange(len(clusters))]
        while waiting:
            rows = waiting.pop()
            if len(rows) <= BLOCK_SIZE:
                blocks.append(rows)
                continue
            sample = clusters.centroids[self._random.choice(rows, BLOCK_SIZE), :-1]
            sample -= sample.mean(axis=0)
            direction = sample.T @ (sample @ sample[0])  # One step of power iteration.
            parts = np.array_split(rows, len(rows) // 50_000 + 1)  # This limits the memory.
            places = np.concatenate([clusters.centroids[part, :-1] @ direction for part in parts])
            waiting += np.array_split(rows[np.argsort(places, kind="stable")], 2)
        return blocks

    def choose(
        self, clusters: Clusters, blocks: list[Indices], merges: list[list[Merge]]
    ) -> Indices:
        """Makes the merges with the highest scores, whichever blocks they are in."""
        scores = np.array([merge.score for own in merges for merge in own])
        if self._threshold is None:
            tried = [clusters[rows] for rows in blocks[:_SILHOUETTE_BLOCKS]]
            self._threshold = _best_threshold(tried, merges)
        wanted, is_last = int(np.sum(scores >= self._threshold)), len(blocks) == 1
        if self._count is not None and (is_last or self._is_stalled):  # Go below the threshold.
            wanted = len(clusters) if is_last else len(clusters) // 4
        best = np.argsort(-scores, kind="stable")[: min(wanted, len(clusters) - (self._count or 1))]
        if len(best) < _LEAST_PROGRESS * len(clusters) or self._done >= _MOST_ROUNDS:
            self._is_stalled = True
        left, self._done = len(clusters) - len(best), self._done + 1
        self._is_finished = is_last or (left == self._count if self._count else self._is_stalled)
        block_of = np.repeat(np.arange(len(blocks)), [len(own) for own in merges])
        return np.bincount(block_of[best], minlength=len(blocks))


def _best_threshold(blocks: list[Clusters], merges: list[list[Merge]]) -> float:
    """The one with the best silhouette. No fixed one would do: one accent makes people similar."""
    silhouettes = np.zeros(len(_THRESHOLDS))
    for block, own in zip(blocks, merges, strict=False):
        similarities = block.scale.similarities(block.centroids, block.centroids)
        distances = np.maximum(_MAX_DISTANCE - similarities, 0)
        np.fill_diagonal(distances, 0)
        for index, threshold in enumerate(_THRESHOLDS):
            labels = labels_after([merge for merge in own if merge.score >= threshold], len(block))
            is_member = labels[:, None] == np.unique(labels)  # `[clips, clusters]`
            sums, sizes = distances @ is_member.astype(np.float32), is_member.sum(axis=0)
            peers = (is_member @ sizes) - 1
            if_alone = _MAX_DISTANCE - _THRESHOLDS[-1]
            inside = np.where(peers, sums[is_member] / np.maximum(peers, 1), if_alone)
            outside = np.where(is_member, _MAX_DISTANCE, sums / sizes).min(axis=1)
            larger = np.maximum(outside, inside).clip(1e-6)
            silhouettes[index] += np.sum((outside - inside) / larger)
    return float(np.median(_THRESHOLDS[silhouettes == silhouettes.max()]))
