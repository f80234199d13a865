"""Merges a recording's pieces into speakers, and so counts them.

A cosine means nothing by itself: it depends on the model, the channel and the pieces' lengths. So
it is first put on a scale that is measured in the recording, where one voice is 1 and two are 0.
The constants below apply to that scale, and were chosen on spliced conversations.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.corpus.audio import convert
from tfspk.diarization.pieces import Heard, embed, samples_of
from tfspk.diarization.segmentation import FRAME, RATE
from tfspk.runtime.embedder import Embedder
from tfspk.runtime.speech import Track
from tfspk.scoring.backend import unit_length

_PROBES, _SPEEDS = 8, (0.82, 1.2)
_FURTHER = 0.3  # Another speed keeps some of a voice, so other people lie this much further off.
_ALIKE, _BENEFIT_OF_DOUBT = 0.72, 0.38  # Less speech is less evidence for another speaker.
_PRIOR = 20.0  # Seconds squared, for which a group is taken to be as consistent as a piece.
_LEAST_SECONDS = ((0, 1000), (0.8, 5))  # By all speech: longer recordings hold more odd sounds.
_AT_ONCE, _LEFT_OF_A_BLOCK = 1500, 50


@dataclass(frozen=True)
class Groups:
    """Groups of pieces. A row of `left` times one of `right` is two groups' mean likeness.

    Attributes:
        within: `[groups, 2]`, the weighted sum of likenesses inside each, and of their weights.
    """

    left: NDArray
    right: NDArray
    seconds: NDArray
    within: NDArray

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, rows: NDArray) -> Groups:
        return Groups(*(each[rows] for each in vars(self).values()))

    def joined(self, labels: NDArray[np.intp]) -> Groups:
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
        return Groups(left / seconds[:, None], right / seconds[:, None], seconds, within)


def label_pieces(
    heard: Heard, track: Track, embedder: Embedder, least: int, most: int | None
) -> NDArray[np.intp]:
    """Each piece's speaker, numbered from 0. There are `least` only if there are pieces enough."""
    if len(heard.pieces) < 2 or most == 1:
        return np.zeros(len(heard.pieces), np.intp)
    pieces = on_one_scale(heard, *_probe(heard, track, embedder))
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


def on_one_scale(heard: Heard, same: float, other: float, probed_seconds: float) -> Groups:
    """Takes off what all voices here share, and makes up for the noise of a short piece."""
    floor = min(other - _FURTHER * (same - other), 0.999)
    noise = probed_seconds * (1 / np.clip((same - floor) / (1 - floor), 0.05, 0.95) - 1)
    seconds = FRAME * np.array([len(each.heard) for each in heard.pieces])
    gains = np.sqrt((1 + noise / seconds) / (1 - floor))[:, None]
    left, right = (
        gains * np.column_stack([unit_length(heard.vectors), np.full(len(gains), each)])
        for each in (1, -floor)
    )
    return Groups(left, right, heard.weights, np.zeros((len(gains), 2)))


def cluster(pieces: Groups, least: int, most: int | None) -> NDArray[np.intp]:
    """Each piece's speaker, or -1 in a group too small to be one. The time is linear."""
    groups, group_of = pieces, np.arange(len(pieces))
    while len(groups) > max(_AT_ONCE, 2 * least):
        blocks = np.array_split(np.arange(len(groups)), -(-len(groups) // max(_AT_ONCE, 2 * least)))
        firsts = []
        for rows in blocks:
            steps = _merges(groups[rows])[
                : len(rows) - max(_LEFT_OF_A_BLOCK, least // len(blocks) + 1)
            ]
            firsts.append(rows[_after(steps, len(rows))])
        labels = np.unique(np.concatenate(firsts), return_inverse=True)[1]
        groups, group_of = groups.joined(labels), labels[group_of]

    steps, seconds = _merges(groups), groups.seconds.copy()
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

    firsts_of = _after(steps[:stop], len(groups))
    largest = np.argsort(-np.bincount(firsts_of, groups.seconds, len(groups)), kind="stable")
    numbers = np.full(len(groups), -1)
    numbers[largest[:wanted]] = np.arange(min(wanted, len(groups)))
    return numbers[firsts_of[group_of]]


def _merges(groups: Groups) -> list[tuple[int, int, float]]:
    """Average linkage down to one group: which stays, which joins it, and how alike they were.

    Two groups are compared by how consistent each is, since people vary more in some recordings.
    """
    likeness, seconds, within = (
        groups.left @ groups.right.T,
        groups.seconds.copy(),
        groups.within.copy(),
    )
    np.fill_diagonal(likeness, -np.inf)

    def merits(row: int) -> NDArray:
        steady = np.clip((within[:, 0] + _PRIOR) / (within[:, 1] + _PRIOR), 0.3, 1.5)
        doubt = np.sqrt(1 / seconds + 1 / seconds[row])
        return likeness[row] / np.sqrt(steady * steady[row]) + _BENEFIT_OF_DOUBT * doubt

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


def _after(steps: list[tuple[int, int, float]], count: int) -> NDArray[np.intp]:
    """For each of `count` groups, the one that it has become part of."""
    labels = np.arange(count)
    for kept, gone, _ in reversed(steps):
        labels[gone] = labels[kept]
    return labels


def _probe(heard: Heard, track: Track, embedder: Embedder) -> tuple[float, float, float]:
    """The cosine of a piece's two halves; the same with one at another speed; and their seconds."""
    longest = np.argsort([-len(each.frames) * each.alone for each in heard.pieces], kind="stable")
    chosen = [heard.pieces[row] for row in sorted(longest[: max(_PROBES, len(longest) // 60)])]
    clips = []
    for piece in chosen:
        first, second = np.array_split(samples_of(track, piece.heard), 2)
        clips += [first, second, *(convert(second, round(RATE * each), RATE) for each in _SPEEDS)]
    kept, found = embed(clips, embedder)
    vectors = np.full((len(clips), found.shape[1]), np.nan)
    vectors[kept] = unit_length(found)
    by_piece = vectors.reshape(len(chosen), 2 + len(_SPEEDS), -1)
    cosines = np.einsum("ni,nki->nk", by_piece[:, 0], by_piece[:, 1:])
    if not (usable := ~np.isnan(cosines).any(axis=1)).any():
        return 0.0, 0.0, 1.0  # Nothing is long enough to tell voices apart by.
    seconds = np.mean([len(each) for each in clips[:: 2 + len(_SPEEDS)]]) / RATE
    return cosines[usable, 0].mean(), cosines[usable, 1:].mean(), seconds
