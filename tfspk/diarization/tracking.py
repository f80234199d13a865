"""Merges a recording's pieces into speakers, and so counts them.

The constants apply to the scale of `runtime.linkage`, and were chosen on spliced conversations.
"""

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.waveform import Waveform
from tfspk.clustering.linkage import Clusters, SimilarityScale, labels_after, merges
from tfspk.diarization.segmentation import FRAME, RATE
from tfspk.diarization.segments import EmbeddedSegments, samples_of
from tfspk.embedding.embedder import Embedder

_PROBES = 8
_ALIKE, _BENEFIT_OF_DOUBT, _PRIOR = 0.72, 0.38, 20.0
_LEAST_SECONDS = ((0, 1000), (0.8, 5))  # By all speech: longer recordings hold more odd sounds.
_AT_ONCE, _LEFT_OF_A_BLOCK = 1500, 50


def label_pieces(
    heard: EmbeddedSegments, track: Waveform, embedder: Embedder, least: int, most: int | None
) -> NDArray[np.intp]:
    """Each piece's speaker, numbered from 0. There are `least` only if there are pieces enough."""
    if len(heard.pieces) < 2 or most == 1:
        return np.zeros(len(heard.pieces), np.intp)
    scale = _scale_of(heard, track, embedder)
    seconds = FRAME * np.array([len(each.heard) for each in heard.pieces])
    pieces = scale.groups(scale.points(heard.vectors, seconds), heard.weights)
    alone = np.array([each.alone for each in heard.pieces])
    rows = np.flatnonzero(alone | (alone.sum() < least))
    labels = np.full(len(pieces), -1)
    labels[rows] = cluster(pieces[rows], least, most)

    speakers = pieces[labels >= 0].joined(labels[labels >= 0])
    for row in np.flatnonzero(labels < 0).tolist():
        likeness, piece = speakers.right @ pieces.left[row], heard.pieces[row]
        for at in range(max(0, row - 8), min(row + 9, len(labels))):
            other = heard.pieces[at]  # Nobody overlaps themselves.
            if other.scene is piece.scene and other.voice != piece.voice and labels[at] >= 0:
                likeness[labels[at]] -= not piece.alone
        labels[row] = np.argmax(likeness)
    return labels


def cluster(pieces: Clusters, least: int, most: int | None) -> NDArray[np.intp]:
    """Each piece's speaker, or -1 in a group too small to be one. The time is linear."""
    groups, group_of = pieces, np.arange(len(pieces))
    while len(groups) > max(_AT_ONCE, 2 * least):
        blocks = np.array_split(np.arange(len(groups)), -(-len(groups) // max(_AT_ONCE, 2 * least)))
        firsts = []
        for rows in blocks:
            steps = merges(groups[rows], _BENEFIT_OF_DOUBT, _PRIOR)[
                : len(rows) - max(_LEFT_OF_A_BLOCK, least // len(blocks) + 1)
            ]
            firsts.append(rows[labels_after(steps, len(rows))])
        labels = np.unique(np.concatenate(firsts), return_inverse=True)[1]
        groups, group_of = groups.joined(labels), labels[group_of]

    steps, seconds = merges(groups, _BENEFIT_OF_DOUBT, _PRIOR), groups.seconds.copy()
    enough = np.interp(seconds.sum(), *_LEAST_SECONDS)
    counts = [int(np.sum(seconds >= enough))]
    for kept, gone, _ in steps:
        before = np.sum(seconds[[kept, gone]] >= enough)
        seconds[kept] += seconds[gone]
        counts.append(counts[-1] - before + (seconds[kept] >= enough))
    natural = next((at for at, step in enumerate(steps) if step[2] < _ALIKE), len(steps))
    wanted = int(np.clip(counts[natural], least, most or len(groups) + least))
    fitting = np.flatnonzero(np.equal(counts, wanted))
    stop = (
        fitting[np.abs(fitting - natural).argmin()]
        if len(fitting)
        else max(0, len(groups) - wanted)
    )

    firsts_of = labels_after(steps[:stop], len(groups))
    largest = np.argsort(-np.bincount(firsts_of, groups.seconds, len(groups)), kind="stable")
    numbers = np.full(len(groups), -1)
    numbers[largest[:wanted]] = np.arange(min(wanted, len(groups)))
    return numbers[firsts_of[group_of]]


def _scale_of(heard: EmbeddedSegments, track: Waveform, embedder: Embedder) -> SimilarityScale:
    longest = np.argsort([-len(each.frames) * each.alone for each in heard.pieces], kind="stable")
    chosen = [heard.pieces[row] for row in sorted(longest[: max(_PROBES, len(longest) // 60)])]
    return SimilarityScale.probe(
        [samples_of(track, piece.heard) for piece in chosen], RATE, embedder
    )
