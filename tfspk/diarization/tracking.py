"""Trackers, which give each segment of a recording its speaker, and so count the speakers.

The constants apply to the similarities of `SimilarityScale`. They were tuned on conversations that
were spliced together from recordings of single speakers.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from tfspk.base.errors import UserError
from tfspk.clustering.linkage import (
    BLOCK_SIZE,
    Clusters,
    Indices,
    labels_after,
    linkage,
    merge_in_blocks,
)
from tfspk.clustering.similarity import SimilarityScale
from tfspk.diarization.segmentation import FRAME, RATE
from tfspk.diarization.segments import EmbeddedSegments
from tfspk.embedding.embedder import Embedder

COUNTS = ("speakers", "min_speakers", "max_speakers")

# Merging stops at the first score below this, unless that leaves too few or too many speakers.
_THRESHOLD = 0.72
_linkage = partial(linkage, bonus=0.38, prior=20.0)
# A cluster needs 0.8 s of speech to count as a speaker. That rises to 5 s in a recording with
# 1000 s of speech, since laughter and other odd sounds add up over time.
_ALL_SECONDS, _LEAST_SECONDS = (0, 1000), (0.8, 5)
_LEFT_OF_A_BLOCK = 50  # A long recording's blocks are first merged down to this many clusters.
_SCALE_SEGMENTS = 8  # The scale is measured on at least this many of the longest segments.


class Tracker(Protocol):
    def assign_speakers(self, embedded: EmbeddedSegments, embedder: Embedder) -> Indices:
        """Each segment's speaker, numbered from 0. `embedder` is the one that embedded them."""


@dataclass(frozen=True)
class ClusteringTracker:
    """Clusters a whole recording into `least` to `most` speakers, if it has segments enough."""

    least: int = 1
    most: int | None = None

    def assign_speakers(self, embedded: EmbeddedSegments, embedder: Embedder) -> Indices:
        segments, is_alone = embedded.segments, embedded.is_alone
        if len(segments) < 2 or self.most == 1:
            return np.zeros(len(segments), np.intp)
        scale = _measure_scale(embedded, embedder)
        seconds = FRAME * np.array([len(segment.embedded_frames) for segment in segments])
        points = scale.points(embedded.embeddings, seconds).astype(np.float64)
        singletons = Clusters.singletons(scale, points, embedded.weights)
        is_clustered = is_alone | (is_alone.sum() < self.least)
        labels = np.full(len(segments), -1)
        labels[is_clustered] = self.cluster(singletons[is_clustered])

        # Overlapped segments, and those of very small clusters, go to the nearest speaker.
        centroids = singletons[labels >= 0].joined(labels[labels >= 0]).centroids
        for row in np.flatnonzero(labels < 0).tolist():
            similarity, segment = scale.similarities(points[row], centroids), segments[row]
            for near in range(max(0, row - 8), min(row + 9, len(segments))):
                other = segments[near]
                is_rival = other.local_speaker != segment.local_speaker and labels[near] >= 0
                if is_rival and other.window is segment.window and not segment.is_alone:
                    similarity[labels[near]] -= 1  # Nobody overlaps with themselves.
            labels[row] = np.argmax(similarity)
        return labels

    def cluster(self, segments: Clusters) -> Indices:
        """Each segment's speaker, or -1 in a cluster too small to be one. It takes linear time."""
        clusters, cluster_of = merge_in_blocks(segments, self._split, self._choose, _linkage)
        merges, seconds = _linkage(clusters), clusters.seconds.copy()
        enough = np.interp(seconds.sum(), _ALL_SECONDS, _LEAST_SECONDS)
        counts = [int(np.sum(seconds >= enough))]  # The number of speakers after each merge.
        for kept, absorbed, _ in merges:
            before = np.sum(seconds[[kept, absorbed]] >= enough)
            seconds[kept] += seconds[absorbed]
            counts.append(counts[-1] - before + (seconds[kept] >= enough))
        stop = next((n for n, merge in enumerate(merges) if merge.score < _THRESHOLD), len(merges))
        count = int(np.clip(counts[stop], self.least, self.most))
        stops = np.flatnonzero(np.equal(counts, count))
        stop = stops[np.abs(stops - stop).argmin()] if len(stops) else max(0, len(clusters) - count)

        labels = labels_after(merges[:stop], len(clusters))
        sizes = np.bincount(labels, clusters.seconds, minlength=len(clusters))
        ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        return np.where(ranks < count, ranks, -1)[labels[cluster_of]]

    def _split(self, clusters: Clusters) -> list[Indices]:
        """Blocks of consecutive clusters, or none once they are few enough to link together."""
        blocks = math.ceil(len(clusters) / max(BLOCK_SIZE, 2 * self.least))
        return np.array_split(np.arange(len(clusters)), blocks) if blocks > 1 else []

    def _choose(self, clusters: Clusters, blocks: list[Indices], merges: object) -> list[int]:
        """How many merges to make in each block."""
        left = max(_LEFT_OF_A_BLOCK, self.least // len(blocks) + 1)
        return [len(rows) - left for rows in blocks]


def choose_tracker(arguments: Mapping[str, Any]) -> ClusteringTracker:
    """The tracker for `by_channel` and the `COUNTS` among the arguments of `Model.diarize`."""
    invalid = partial(UserError, code="invalid_argument")
    counts = {name: arguments[name] for name in COUNTS if arguments.get(name) is not None}
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise invalid(f"`{name}` is {count!r}.", "Give a whole number from 1.")
        if arguments.get("by_channel"):
            raise invalid("`by_channel` takes each channel for one person.", f"Drop `{name}`.")
    least = max(counts.get("speakers", 1), counts.get("min_speakers", 1))
    most = min((counts[name] for name in counts if name != "min_speakers"), default=None)
    if most is not None and least > most:
        listed = " and ".join(f"`{name}={count}`" for name, count in counts.items())
        raise invalid(f"{listed} contradict each other.", "Change or drop one.")
    return ClusteringTracker(least, 1 if arguments.get("by_channel") else most)


def _measure_scale(embedded: EmbeddedSegments, embedder: Embedder) -> SimilarityScale:
    lengths = [len(segment.frames) if segment.is_alone else 0 for segment in embedded.segments]
    longest = np.argsort(np.negative(lengths), kind="stable")
    rows = sorted(longest[: max(_SCALE_SEGMENTS, len(lengths) // 60)])
    clips = [embedded.samples_of(embedded.segments[row].embedded_frames) for row in rows]
    return SimilarityScale.measure(clips, RATE, embedder)
