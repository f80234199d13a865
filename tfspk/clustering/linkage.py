"""Merging clips into voices, for diarization, clustering and the audit.

A cosine means nothing by itself: it depends on the model, the channel and the clips' lengths. So it
is first put on a scale that is measured in the audio at hand, where one voice is 1 and two are 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tfspk.audio import convert
from tfspk.audio.waveform import Audio, Waveform
from tfspk.base.errors import UnusableAudio
from tfspk.embedding.embedder import Embedder
from tfspk.scoring.backend import unit_length

_SPEEDS = (0.82, 1.2)
_FURTHER = 0.3  # Another speed keeps some of a voice, so other people lie this much further off.


@dataclass(frozen=True)
class SimilarityScale:
    """`floor` is two people's cosine. In a clip of `noise` seconds, half of the rest is noise."""

    floor: float
    noise: float

    @classmethod
    def between(cls, same: float, floor: float, seconds: float) -> SimilarityScale:
        """From the cosines of one voice and of two, in clips of these seconds."""
        floor = min(floor, 0.999)
        return cls(floor, seconds * (1 / np.clip((same - floor) / (1 - floor), 0.05, 0.95) - 1))

    @classmethod
    def probe(cls, clips: Sequence[NDArray], rate: int, embedder: Embedder) -> SimilarityScale:
        """Compares each clip's two halves, and then with one of them at another speed."""
        parts = []
        for first, second in (np.array_split(clip, 2) for clip in clips):
            parts += [first, second, *(convert(second, round(rate * x), rate) for x in _SPEEDS)]
        kept, found = embed_samples(parts, rate, embedder)
        vectors = np.full((len(parts), found.shape[1]), np.nan)
        vectors[kept] = unit_length(found)
        by_clip = vectors.reshape(len(clips), 2 + len(_SPEEDS), -1)
        cosines = np.einsum("ni,nki->nk", by_clip[:, 0], by_clip[:, 1:])
        if not (usable := ~np.isnan(cosines).any(axis=1)).any():
            return cls.between(0.0, 0.0, 1.0)  # Nothing is long enough to tell voices apart by.
        same, other = cosines[usable, 0].mean(), cosines[usable, 1:].mean()
        seconds = np.mean([len(each) for each in parts[:: 2 + len(_SPEEDS)]]) / rate
        return cls.between(same, other - _FURTHER * (same - other), float(seconds))

    def points(self, vectors: NDArray, seconds: NDArray) -> NDArray[np.float32]:
        """`[clips, size + 1]`. One of them times another's `mirrored` is the two clips' likeness.

        It takes off what all voices share, and makes up for the noise of a short clip.
        """
        gains = np.sqrt((1 + self.noise / seconds) / (1 - self.floor))
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        points = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
        factors = (gains / np.maximum(lengths, 1e-30)).astype(np.float32)
        np.multiply(vectors, factors[:, None], points[:, :-1])
        points[:, -1] = gains
        return points

    def mirrored(self, points: NDArray) -> NDArray:
        return points * np.append(np.ones(points.shape[1] - 1), -self.floor).astype(points.dtype)

    def groups(self, points: NDArray, seconds: NDArray) -> Clusters:
        """One for each point, weighted by `seconds`."""
        points = points.astype(np.float64)
        return Clusters(points, self.mirrored(points), seconds, np.zeros((len(points), 2)))


@dataclass(frozen=True)
class Clusters:
    """Clusters of pieces. A row of `left` times one of `right` is two groups' mean likeness.

    Attributes:
        within: `[groups, 2]`, the weighted sum of likenesses inside each, and of their weights.
    """

    left: NDArray
    right: NDArray
    seconds: NDArray
    within: NDArray

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, rows: NDArray) -> Clusters:
        return Clusters(*(each[rows] for each in vars(self).values()))

    def joined(self, labels: NDArray[np.intp]) -> Clusters:
        """Labels use every number from 0 up."""

        def total(values: NDArray) -> NDArray:
            sums = np.zeros((labels.max() + 1, *values.shape[1:]))
            np.add.at(sums, labels, values)
            return sums

        weights, seconds = self.seconds[:, None], total(self.seconds)
        left, right = total(weights * self.left), total(weights * self.right)
        whole = np.column_stack([(left * right).sum(axis=1), seconds**2])
        own = weights**2 * np.column_stack(
            [(self.left * self.right).sum(axis=1), np.ones(len(self))]
        )
        within = total(self.within) + (whole - total(own)) / 2
        return Clusters(left / seconds[:, None], right / seconds[:, None], seconds, within)


def merges(
    groups: Clusters, benefit: float = 0.0, prior: float = 1e30
) -> list[tuple[int, int, float]]:
    """Average linkage down to one group: which stays, which joins it, and how alike they were.

    Args:
        benefit: Of the doubt. Less speech is less evidence for another speaker.
        prior: Seconds squared. Clusters with more are compared by how consistent each is, since
            people vary more in some recordings.
    """
    likeness, seconds, within = (
        groups.left @ groups.right.T,
        groups.seconds.copy(),
        groups.within.copy(),
    )
    np.fill_diagonal(likeness, -np.inf)

    def merits(row: int) -> NDArray:
        steady = np.clip((within[:, 0] + prior) / (within[:, 1] + prior), 0.3, 1.5)
        doubt = np.sqrt(1 / seconds + 1 / seconds[row])
        return likeness[row] / np.sqrt(steady * steady[row]) + benefit * doubt

    best = np.array([merits(row).max() for row in range(len(groups))])
    steps: list[tuple[int, int, float]] = []
    while len(steps) < len(groups) - 1:
        kept = int(best.argmax())
        found = merits(kept)
        gone = int(found.argmax())
        if found[gone] < best[kept] - 1e-9:  # Its partner has changed since.
            best[kept] = found[gone]
            continue
        steps.append((kept, gone, float(found[gone])))
        pair = [kept, gone]
        within[kept] += within[gone] + seconds[pair].prod() * np.array([likeness[kept, gone], 1])
        likeness[kept] = likeness[:, kept] = np.average(likeness[pair], 0, seconds[pair])
        likeness[gone] = likeness[:, gone] = best[gone] = -np.inf
        seconds[kept] += seconds[gone]
        best[kept] = merits(kept).max()
    return steps


def labels_after(steps: list[tuple[int, int, float]], count: int) -> NDArray[np.intp]:
    """For each of `count` groups, the one that it has become part of."""
    labels = np.arange(count)
    for kept, gone, _ in reversed(steps):
        labels[gone] = labels[kept]
    return labels


def embed_samples(
    clips: Sequence[NDArray], rate: int, embedder: Embedder
) -> tuple[list[int], NDArray[np.float32]]:
    """Which of the clips, at `rate` Hz, are long and loud enough to embed, and their embeddings."""
    chunking = replace(embedder.chunking, chunk_size=10**6, min_chunk_size=1, normalize=False)
    whole, content = replace(embedder, chunking=chunking), Audio(embedder.card.sample_rate)
    trimmed = {}
    for place, clip in enumerate(clips):
        with suppress(UnusableAudio):
            samples = convert(clip, rate, content.sample_rate)
            trimmed[place] = whole.trimmed(Waveform.of(samples, content))
    results = zip(trimmed, whole.embed(list(trimmed.values())), strict=True)
    found = {place: vector for place, vector in results if not isinstance(vector, UnusableAudio)}
    vectors = np.array(list(found.values()), np.float32)
    return list(found), vectors.reshape(len(found), embedder.embedding_size)
