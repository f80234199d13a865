"""From labelled pieces to turns: each scene votes on who speaks in each of its frames."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.silence import spans_of
from tfspk.diarization.segmentation import FRAME, Window
from tfspk.diarization.segments import EmbeddedSegments, Segment

# A turn in frames, with its speaker's number.
SpeakerSpan = tuple[int, int, int]

_SHORTEST_PAUSE, _SHORTEST_TURN = round(0.5 / FRAME), round(0.1 / FRAME)
_LEAST_VOTE = 0.1
_NOBODY = -1


def spans_from(heard: EmbeddedSegments, labels: NDArray[np.intp]) -> list[SpeakerSpan]:
    """In order of their starts."""
    if not heard.pieces:
        return []
    owned: dict[Window, list[tuple[Segment, int]]] = defaultdict(list)
    for piece, label in zip(heard.pieces, labels, strict=True):
        owned[piece.scene].append((piece, label))
    found = [
        _vote(scene.core, heard.scenes[max(0, at - 2) : at + 3], owned, labels.max() + 1)
        for at, scene in enumerate(heard.scenes)
    ]
    crowd, chosen = (np.concatenate(each) for each in zip(*found, strict=True))
    # Speech too brief for a piece of its own goes to whoever speaks nearest, and is not speaking.
    for place in range(2):
        unknown = np.flatnonzero(crowd[:, place] & (chosen[:, place] == _NOBODY))
        distances = np.full(len(unknown), np.inf)
        for label, known in enumerate(
            [np.flatnonzero(chosen[:, 0] == x) for x in range(labels.max() + 1)]
        ):
            if len(known):
                away = np.abs(known[_nearest(known, unknown)] - unknown)
                closer = (away < distances) & (chosen[unknown, 1 - place] != label)
                chosen[unknown[closer], place], distances[closer] = label, away[closer]
    spans = []
    for label in range(labels.max() + 1):
        active = (chosen == label).any(axis=1)
        for start, stop in spans_of(~active):
            active[start:stop] = 0 < start < stop < min(len(active), start + _SHORTEST_PAUSE)
        spans += [(a, b, label) for a, b in spans_of(active).tolist() if b - a >= _SHORTEST_TURN]
    return sorted(spans)


def one_at_a_time(spans: Sequence[SpeakerSpan]) -> list[SpeakerSpan]:
    """Whoever began first keeps the floor."""
    kept: list[SpeakerSpan] = []
    for start, stop, label in spans:
        start = max(start, kept[-1][1]) if kept else start
        if stop > start:
            kept.append((start, stop, label))
    return kept


def _vote(
    core: range,
    scenes: Sequence[Window],
    owned: dict[Window, list[tuple[Segment, int]]],
    speakers: int,
) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """For each frame of `core`: whether one and two speak, and the first and second speaker."""
    votes, crowd = np.zeros((len(core), speakers + 1)), np.zeros((len(core), 2))
    weights = np.zeros((len(core), 1))
    for scene in scenes:
        frames = np.arange(max(core.start, scene.start), min(core.stop, scene.frames.stop))
        rows, inside = frames - core.start, frames - scene.start
        trust = np.hamming(len(scene.voices))[inside, np.newaxis]  # A scene sees its middle best.
        crowd[rows] += trust * scene.crowd[inside]
        weights[rows] += trust
        for voice in {piece.voice for piece, _ in owned[scene]}:
            own = [(piece.frames, label) for piece, label in owned[scene] if piece.voice == voice]
            marks = np.concatenate([np.full(len(each), label) for each, label in own])
            nearest = _nearest(np.concatenate([each for each, _ in own]), frames)
            votes[rows, marks[nearest]] += trust[:, 0] * scene.voices[inside, voice]
    speaking = crowd / weights > 0.5
    chosen = np.argsort(-votes, axis=1, kind="stable")[:, :2]
    is_sure = speaking & (np.take_along_axis(votes, chosen, 1) / weights > _LEAST_VOTE)
    return speaking, np.where(is_sure, chosen, _NOBODY)


def _nearest(rising: NDArray[np.intp], frames: NDArray[np.intp]) -> NDArray[np.intp]:
    """For each of `frames`, the place of the closest in `rising`."""
    return np.searchsorted((rising[:-1] + rising[1:]) / 2, frames)
