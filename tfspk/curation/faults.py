"""Works out from the embeddings who speaks in each clip, to compare that with the labels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.clustering.linkage import Indices, centroids_of, rows_by_label
from tfspk.clustering.similarity import SimilarityScale
from tfspk.clustering.speakers import cluster_clips
from tfspk.curation.speakers import EmbeddedClips

# Clips of one label count as two people if their similarity is below `_SPLIT_BELOW`. Clips of two
# labels count as one person above a threshold, which is fitted within `_THRESHOLD_RANGE`. Between
# those two similarities, the labels are believed.
_SPLIT_BELOW, _THRESHOLD_RANGE = 0.4, (0.55, 0.8)
_DEVIATIONS = 4
_MARGIN = 0.15  # How much more similar to another person a clip must be, to be theirs.
_TABLE_CELLS = 2**24


@dataclass(frozen=True, eq=False)
class LabelClusters:
    """The clusters that each label's clips fall into. They are numbered by size, largest first.

    Attributes:
        of_clips: Each clip's cluster. The other arrays have a row for each cluster.
        sizes, weights: The number of its clips, and their total weight.
        is_main: Whether it is the largest cluster of its label.
        person: The largest cluster, of any label, that is the same person. That may be itself.
        similarity: Its similarity to the nearest larger cluster of another label.
        threshold: The similarity from which two clusters are one person. It lies `_DEVIATIONS`
            median deviations above the median similarity of a label to its nearest other label.
    """

    of_clips: Indices
    centroids: NDArray[np.float32]
    labels: Indices
    sizes: Indices
    weights: NDArray[np.float64]
    is_main: NDArray[np.bool_]
    person: Indices
    similarity: NDArray[np.float32]
    threshold: float

    @classmethod
    def of(cls, clips: EmbeddedClips, clip_labels: NDArray[np.integer]) -> "LabelClusters":
        singletons, of_clips = clips.singletons, np.empty(len(clip_labels), np.intp)
        owners: list[int] = []
        for rows in rows_by_label(clip_labels):
            own = cluster_clips(singletons[rows], _SPLIT_BELOW)
            of_clips[rows] = len(owners) + own
            owners += [clip_labels[rows[0]]] * (own.max() + 1)
        is_main = np.diff(owners, prepend=-1) != 0  # A label's largest cluster comes first.
        order = np.lexsort([~is_main, -np.bincount(of_clips)])
        of_clips, labels = np.argsort(order)[of_clips], np.array(owners, np.intp)[order]
        centroids, is_main = centroids_of(clips.points, clips.weights, of_clips), is_main[order]

        numbers, nearest_larger = np.arange(len(order)), np.empty(len(order), np.intp)
        similarity, to_other_label = np.zeros((2, len(order)), np.float32)
        for rows, table in similarity_tables(clips.scale, centroids, centroids):
            table[labels == labels[rows, None]] = -1
            # Only main clusters count, since a small one may be this person's mislabelled clips.
            to_other_label[rows] = table[:, is_main].max(axis=1)
            table[numbers >= rows[:, None]] = -1
            nearest_larger[rows], similarity[rows] = table.argmax(axis=1), table.max(axis=1)
        median = np.median(to_other_label[is_main])
        deviation = np.median(np.abs(to_other_label[is_main] - median))
        threshold = float(np.clip(median + _DEVIATIONS * deviation, *_THRESHOLD_RANGE))
        person = np.where(similarity >= threshold, nearest_larger, numbers)
        while (person[person] != person).any():
            person = person[person]
        sizes, weights = np.bincount(of_clips), np.bincount(of_clips, clips.weights).astype(float)
        return cls(
            of_clips, centroids, labels, sizes, weights, is_main, person, similarity, threshold
        )

    @property
    def main(self) -> Indices:
        """For each cluster, the main cluster of its label."""
        by_label = np.zeros(self.labels.max() + 1, np.intp)
        by_label[self.labels[self.is_main]] = np.flatnonzero(self.is_main)
        return by_label[self.labels]

    @property
    def is_person(self) -> NDArray[np.bool_]:
        """Whether each cluster stands for a person of its own. A single odd clip does not."""
        return (self.person == np.arange(len(self.person))) & (self.is_main | (self.sizes > 1))


@dataclass(frozen=True, eq=False)
class Attribution:
    """Who speaks in each clip. Every array has a row for each clip.

    Attributes:
        person: The cluster that stands for its speaker, or -1 if it is like nobody.
        best_guess: The same, but with the person of its label in place of -1.
        is_wrong: Whether it does not belong under its label.
        own: Its similarity to the rest of its label's main cluster, or of its own cluster if that
            is a second person under the label.
        other: Its similarity to the nearest other person.
    """

    person: Indices
    best_guess: Indices
    is_wrong: NDArray[np.bool_]
    own: NDArray[np.float32]
    other: NDArray[np.float32]

    @classmethod
    def of(cls, clips: EmbeddedClips, clusters: LabelClusters) -> "Attribution":
        is_outlier = ~(clusters.is_main | clusters.is_person)[clusters.of_clips]
        claimed = np.where(is_outlier, clusters.main[clusters.of_clips], clusters.of_clips)
        weights = np.where(is_outlier, 0, clips.weights)  # Within the claimed cluster.
        people, nearest = np.flatnonzero(clusters.is_person), np.empty(len(claimed), np.intp)
        own, other = np.empty((2, len(claimed)), np.float32)
        for rows, table in similarity_tables(clips.scale, clips.points, clusters.centroids[people]):
            table[people == clusters.person[claimed[rows], None]] = -1
            nearest[rows], other[rows] = people[table.argmax(axis=1)], table.max(axis=1)
            # Each clip is taken out of its cluster's centroid before it is compared with it.
            points, total = clips.points[rows], clusters.weights[claimed[rows]]
            rest = clusters.centroids[claimed[rows]] * total[:, None] - points * weights[rows, None]
            left = total - weights[rows]
            own[rows] = np.where(left < 1e-6, 1, clips.scale.paired(points, rest) / left.clip(1e-6))
        needed = np.where(is_outlier, _SPLIT_BELOW, clusters.threshold)
        is_anothers = (other >= needed) & (other > own + _MARGIN)
        best_guess = np.where(is_anothers, nearest, clusters.person[claimed])
        person = np.where(is_outlier & ~is_anothers, -1, best_guess)
        return cls(person, best_guess, is_outlier | is_anothers, own, other)


def similarity_tables(
    scale: SimilarityScale, points: NDArray, others: NDArray
) -> Iterator[tuple[Indices, NDArray[np.float32]]]:
    """Yields the rows of `points` in batches, each with its similarities `[batch, others]`."""
    size = min(20_000, _TABLE_CELLS // len(others) + 1)
    for first in range(0, len(points), size):
        rows = np.arange(first, min(first + size, len(points)))
        yield rows, scale.similarities(points[rows], others)
