"""Compares who speaks in a corpus with what its labels say, from the embeddings alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.clustering.linkage import SimilarityScale
from tfspk.curation.speakers import EmbeddedClips, link, mean_points, rows_of

# Likenesses. Between `_APART` and `Voices.same`, the labels get the benefit of the doubt.
_APART, _SAME = 0.4, (0.55, 0.8)
_SPREADS = 4  # Median deviations above the usual likeness to the nearest other speaker.
_CLEARLY_NEARER = 0.15
_COPY_LIKENESS, _COPIES_TRIED, _COPY_SLACK_SECONDS = 0.2, 2, 0.2  # A narrow band changes a voice.
_PRODUCTS_AT_ONCE = 2**24


@dataclass(frozen=True, eq=False)
class Voices:
    """The distinct voices under each label, which are numbered by their clips, most first.

    Attributes:
        of_clips: `[clips]`, each one's voice.
        centres: `[voices, size + 1]` mean points, whose `labels`, `sizes` and `weights` follow.
        is_main: Whether it is the largest voice of its label.
        person: The largest voice, of any label, that is the same person. It may be itself.
        likeness: To the larger voice that it was found to be.
        same: The likeness from which two voices are one person. Some crowds lie closer together.
    """

    of_clips: NDArray[np.intp]
    centres: NDArray[np.float32]
    labels: NDArray[np.intp]
    sizes: NDArray[np.intp]
    weights: NDArray[np.float64]
    is_main: NDArray[np.bool_]
    person: NDArray[np.intp]
    likeness: NDArray[np.float32]
    same: float

    @classmethod
    def of(cls, heard: EmbeddedClips, labels: NDArray[np.integer]) -> "Voices":
        scale, weights, of_clips = heard.scale, heard.weights, np.empty(len(labels), np.intp)
        owners: list[int] = []
        for rows in rows_of(labels):
            own = link(scale, heard.points[rows], weights[rows], _APART)
            of_clips[rows] = len(owners) + own
            owners += [labels[rows[0]]] * (own.max() + 1)
        is_main = np.diff(owners, prepend=-1) != 0
        order = np.lexsort([~is_main, -np.bincount(of_clips)])
        of_clips, labels = np.argsort(order)[of_clips], np.array(owners, np.intp)[order]
        centres, is_main = mean_points(heard.points, weights, of_clips), is_main[order]
        larger, (likeness, nearest) = np.arange(len(centres)), np.zeros((2, len(centres)), "f4")
        for rows, table in likenesses(scale, centres, centres):
            table[labels == labels[rows, None]] = -1
            nearest[rows] = table[:, is_main].max(axis=1)  # A stray is someone's own voice.
            table[np.arange(len(centres)) >= rows[:, None]] = -1
            larger[rows], likeness[rows] = table.argmax(axis=1), table.max(axis=1)
        usual = np.median(nearest := nearest[is_main])
        spread = np.median(np.abs(nearest - usual))
        same = float(np.clip(usual + _SPREADS * spread, *_SAME))
        person = np.where(likeness >= same, larger, np.arange(len(centres)))
        while (person[person] != person).any():
            person = person[person]
        sizes, totals = np.bincount(of_clips), np.bincount(of_clips, weights).astype(np.float64)
        return cls(of_clips, centres, labels, sizes, totals, is_main, person, likeness, same)

    @property
    def is_someone(self) -> NDArray[np.bool_]:
        """One odd clip does not make a person."""
        return (self.person == np.arange(len(self.person))) & (self.is_main | (self.sizes > 1))


@dataclass(frozen=True, eq=False)
class Attribution:
    """`[clips]` columns: who speaks, as a voice or -1, and whether the label says otherwise.

    Attributes:
        home: The same, but with the label's own person for -1.
        own: The likeness to the other clips of the label's main voice, or of its own second one.
        other: The likeness to the nearest other person.
    """

    person: NDArray[np.intp]
    home: NDArray[np.intp]
    is_wrong: NDArray[np.bool_]
    own: NDArray[np.float32]
    other: NDArray[np.float32]

    @classmethod
    def of(cls, heard: EmbeddedClips, voices: Voices) -> "Attribution":
        scale, weights, is_someone = heard.scale, heard.weights, voices.is_someone
        main_of = np.zeros(voices.labels.max() + 1, np.intp)
        main_of[voices.labels[voices.is_main]] = np.flatnonzero(voices.is_main)
        is_stray = ~(voices.is_main | is_someone)[voices.of_clips]
        home = np.where(is_stray, main_of[voices.labels[voices.of_clips]], voices.of_clips)
        people, nearest = np.flatnonzero(is_someone), np.empty(len(home), np.intp)
        own, other = np.empty((2, len(home)), np.float32)
        for rows, table in likenesses(scale, heard.points, voices.centres[people]):
            table[people == voices.person[home[rows], None]] = -1
            nearest[rows], other[rows] = people[table.argmax(axis=1)], table.max(axis=1)
            mirrored, total = scale.mirrored(heard.points[rows]), voices.weights[home[rows]]
            itself = weights[rows] * ~is_stray[rows]
            rest = (
                voices.centres[home[rows]] * total[:, None] - heard.points[rows] * itself[:, None]
            )
            alone = total - itself < 1e-6
            own[rows] = np.where(alone, 1, (mirrored * rest).sum(axis=1) / (total - itself + alone))
        is_anothers = (other >= np.where(is_stray, _APART, voices.same)) & (
            other > own + _CLEARLY_NEARER
        )
        home = np.where(is_anothers, nearest, voices.person[home])
        return cls(
            np.where(is_stray & ~is_anothers, -1, home), home, is_stray | is_anothers, own, other
        )


def possible_copies(heard: EmbeddedClips, person: NDArray[np.intp]) -> Iterator[tuple[int, int]]:
    """Pairs of one person's clips that are about as long, and nearest to each other."""
    for rows in rows_of(person):
        rows = rows[np.argsort(heard.seconds[rows], kind="stable")]
        points, seconds = heard.points[rows], heard.seconds[rows]
        pairs: set[tuple[int, int]] = set()
        for some, table in likenesses(heard.scale, points, points):
            table[np.abs(seconds - seconds[some, None]) > _COPY_SLACK_SECONDS] = -1
            table[np.arange(len(some)), some] = -1
            for _ in range(_COPIES_TRIED):
                best = np.arange(len(some)), table.argmax(axis=1)
                found = np.sort(
                    rows[np.column_stack([some, best[1]])[table[best] >= _COPY_LIKENESS]]
                )
                pairs.update(map(tuple, found.tolist()))
                table[best] = -1
        yield from sorted(pairs)


def likenesses(
    scale: SimilarityScale, points: NDArray, others: NDArray
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float32]]]:
    """Some rows of `points` at a time, with their `[rows, others]` table."""
    mirrored, size = scale.mirrored(others).T, min(20_000, _PRODUCTS_AT_ONCE // len(others) + 1)
    for first in range(0, len(points), size):
        yield (
            np.arange(first, min(first + size, len(points))),
            points[first : first + size] @ mirrored,
        )
