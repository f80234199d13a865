"""A corpus's clips as points on the scale of `runtime.linkage`, and the voices among them."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.silence import without_silence
from tfspk.audio.waveform import Audio
from tfspk.base.errors import UserError, counted, some_of
from tfspk.clustering.linkage import SimilarityScale, labels_after, merges
from tfspk.corpus import Corpus
from tfspk.embedding.embedder import Embedder
from tfspk.embedding.extraction import embed_corpus
from tfspk.scoring.backend import unit_length
from tfspk.verification.voiceprint import checked

log = logging.getLogger(__name__)

_CUTS = np.arange(10, 16) / 20  # From most other voices up to most sessions of the same one.
_FAR = 1.2  # Less a likeness, it is a distance.
_PROBES, _PROBED_SECONDS = 32, 6
_ENOUGH_SECONDS = 10  # A longer clip is no better evidence: it is still one session.
_AT_ONCE, _BLOCKS_TRIED = 1500, 4
_MOST_ROUNDS, _LEAST_PROGRESS = 40, 0.001


@dataclass(frozen=True, eq=False)
class EmbeddedClips:
    """A point and its seconds for each of the usable `rows`, and by row why the others are not."""

    scale: SimilarityScale
    rows: NDArray[np.intp]
    points: NDArray[np.float32]
    seconds: NDArray[np.float64]
    unusable: dict[int, str]

    @property
    def weights(self) -> NDArray[np.float64]:
        return np.minimum(self.seconds, _ENOUGH_SECONDS)


def hear(embedder: Embedder, corpus: Corpus, scale: SimilarityScale | None = None) -> EmbeddedClips:
    embedded, failures = embed_corpus(
        embedder, corpus, lambda clip: checked(embedder, clip).waveform
    )
    unusable = {row: f"{error.reason}: {error.detail}" for row, error in failures.items()}
    if len(unusable) == len(corpus):
        cause = f"No clip of {corpus.name} holds enough speech."
        raise UserError(cause, "Give other data.", path=corpus.name, code="no_speech")
    rows, vectors, seconds = np.flatnonzero(embedded.seconds), embedded.vectors, embedded.seconds
    if failures:
        vectors, seconds = vectors[rows], seconds[rows]
    scale = scale or _scale_of(embedder, corpus.select(rows), vectors)
    return EmbeddedClips(
        scale, rows, scale.points(vectors, seconds), seconds, dict(sorted(unusable.items()))
    )


def warn_of_unusable(corpus: Corpus, unusable: dict[int, str]) -> None:
    if unusable:
        listed = [f"{corpus.ids[row]} ({reason})" for row, reason in unusable.items()]
        clips = counted(len(listed), "clip")
        log.warning("Left out %s of %s: %s.", clips, corpus.name, some_of(listed))


def find_voices(embedder: Embedder, corpus: Corpus, vectors: NDArray) -> NDArray[np.intp]:
    """Each row's voice, for a corpus that has been embedded already."""
    hop = 1 if isinstance(corpus.content, Audio) else embedder.card.params.frontend.hop_samples
    seconds = corpus.lengths * hop / embedder.card.sample_rate
    scale = _scale_of(embedder, corpus, vectors)
    return link(scale, scale.points(vectors, seconds), np.minimum(seconds, _ENOUGH_SECONDS))


def _scale_of(embedder: Embedder, corpus: Corpus, vectors: NDArray) -> SimilarityScale:
    rows = np.unique(np.linspace(0, len(corpus) - 1, _PROBES).astype(np.intp))
    if isinstance(content := corpus.content, Audio):
        tracks = (without_silence(corpus.waveform(row)) for row in rows.tolist())
        clips = [track.read(0, _PROBED_SECONDS * content.sample_rate) for track in tracks]
        return SimilarityScale.probe(clips, content.sample_rate, embedder)
    # Features cannot be sped up, so most pairs are taken to be two people, and neighbours one.
    unit = unit_length(vectors[:: len(vectors) // _AT_ONCE + 1])
    cosines = np.sort(unit @ unit.T)
    hop = embedder.card.params.frontend.hop_samples / embedder.card.sample_rate
    same = float(np.median(cosines[:, -min(2, len(unit))]))
    return SimilarityScale.between(
        same, float(np.median(cosines)), float(np.median(corpus.lengths)) * hop
    )


def link(
    scale: SimilarityScale,
    points: NDArray,
    weights: NDArray,
    alike: float | None = None,
    count: int | None = None,
) -> NDArray[np.intp]:
    """Each point's voice, numbered by size from 0.

    There are `count`, or else as many as are not `alike`, which by default suits the pile. A large
    one is merged in blocks of neighbours, which are cut afresh in each round.
    """
    voice_of, random, is_forced = np.arange(len(points)), np.random.default_rng(0), False
    for round_number in itertools.count():
        blocks = list(_neighbourhoods(points, random))
        steps = [merges(scale.groups(points[rows], weights[rows])) for rows in blocks]
        merits = np.array([step[2] for own in steps for step in own])
        if alike is None:
            alike = _best_cut(scale, [points[rows] for rows in blocks[:_BLOCKS_TRIED]], steps)
        wanted, spare = int(np.sum(merits >= alike)), len(points) - (count or 1)
        if count is not None and (is_forced or len(blocks) == 1):
            wanted = spare if len(blocks) == 1 else len(points) // 4
        best = np.argsort(-merits, kind="stable")[: min(wanted, spare)]
        owners = np.repeat(np.arange(len(blocks)), [len(each) for each in steps])
        labels, taken = np.empty(len(points), np.intp), np.bincount(owners[best], None, len(blocks))
        for rows, own, number in zip(blocks, steps, taken, strict=True):
            labels[rows] = rows[labels_after(own[:number], len(rows))]
        labels = np.unique(labels, return_inverse=True)[1]
        voice_of, is_stuck = labels[voice_of], len(best) < _LEAST_PROGRESS * len(points)
        is_forced |= is_stuck or round_number >= _MOST_ROUNDS
        if len(blocks) == 1 or labels.max() + 1 == count or (is_forced and count is None):
            break
        points, weights = mean_points(points, weights, labels), np.bincount(labels, weights)
    return np.argsort(np.argsort(-np.bincount(voice_of), kind="stable"))[voice_of]


def _best_cut(
    scale: SimilarityScale, blocks: list[NDArray], steps: list[list[tuple[int, int, float]]]
) -> float:
    """The likeness that gives the best silhouette. People of one accent lie closer together."""
    totals = np.zeros(len(_CUTS))
    for points, own in zip(blocks, steps, strict=False):
        distances = np.maximum(_FAR - points @ scale.mirrored(points).T, 0)
        np.fill_diagonal(distances, 0)
        for at, cut in enumerate(_CUTS):
            firsts = labels_after([step for step in own if step[2] >= cut], len(points))
            members = firsts[:, None] == np.unique(firsts)
            sums, sizes = distances @ members.astype(np.float32), members.sum(axis=0)
            others = (members @ sizes) - 1
            inside = np.where(others, sums[members] / np.maximum(others, 1), _FAR - _CUTS[-1])
            outside = np.where(members, _FAR, sums / sizes).min(axis=1)
            totals[at] += np.sum((outside - inside) / np.maximum(outside, inside).clip(1e-6))
    return float(np.median(_CUTS[totals == totals.max()]))


def mean_points(points: NDArray, weights: NDArray, labels: NDArray) -> NDArray[np.float32]:
    """For each label that occurs, in order, its weighted mean."""
    groups = rows_of(labels)
    means = np.empty((len(groups), points.shape[1]), np.float32)
    for mean, rows in zip(means, groups, strict=True):
        mean[:] = weights[rows] @ points[rows] / weights[rows].sum()
    return means


def rows_of(labels: NDArray[np.integer]) -> list[NDArray[np.intp]]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _neighbourhoods(points: NDArray, random: np.random.Generator) -> Iterator[NDArray[np.intp]]:
    """Halves the rows again and again, along a direction in which they spread widely."""
    waiting = [np.arange(len(points))]
    while waiting:
        if len(rows := waiting.pop()) <= _AT_ONCE:
            yield rows
            continue
        sample = points[random.choice(rows, _AT_ONCE), :-1]
        sample -= sample.mean(axis=0)
        direction = sample.T @ (sample @ sample[0])
        parts = np.array_split(rows, len(rows) // 50_000 + 1)
        places = np.concatenate([points[part, :-1] @ direction for part in parts])
        waiting += np.array_split(rows[np.argsort(places, kind="stable")], 2)
