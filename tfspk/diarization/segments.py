"""Cuts each voice of a recording into pieces of a few seconds, and embeds every piece once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.silence import spans_of
from tfspk.audio.speech import FRAME_SECONDS, speech_probabilities, speech_spans
from tfspk.audio.waveform import Audio, Waveform
from tfspk.clustering.linkage import embed_samples
from tfspk.diarization.segmentation import (
    FRAME,
    HOP,
    RATE,
    SCENE_FRAMES,
    Segmenter,
    Window,
    plan_scenes,
)
from tfspk.embedding.embedder import Embedder

_SHORTEST, _ENOUGH, _LONGEST = (round(seconds / FRAME) for seconds in (0.3, 1.5, 3.2))
_LONGEST_UNSEGMENTED = round(2.2 / FRAME)  # Nothing else would notice a change of speaker.
_SCENES_AT_ONCE = 12
# Probabilities of speech, from the segmentation model and from the detector. They were chosen on
# lone words and on other sounds.
_CLEAR, _PLAUSIBLE = 0.8, 0.25
_WORD = round(0.25 / FRAME)


@dataclass(frozen=True, eq=False)
class Segment:
    """Frames of the recording in which one `voice` of a `scene` speaks.

    Attributes:
        frames: Those that the piece stands for.
        heard: Those that are embedded. A short piece borrows more of the same voice.
        alone: False if all of it is overlapped by another voice.
    """

    scene: Window
    voice: int
    frames: NDArray[np.intp]
    heard: NDArray[np.intp]
    alone: bool


@dataclass(frozen=True, eq=False)
class EmbeddedSegments:
    """A recording's scenes and pieces, with a raw embedding for each piece."""

    scenes: list[Window]
    pieces: list[Segment]
    vectors: NDArray[np.float32]

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """Each piece's seconds. One that is all overlap says less about its speaker."""
        return FRAME * np.array([len(x.frames) * (1 if x.alone else 0.2) for x in self.pieces])


def listen(
    track: Waveform, embedder: Embedder, segmenter: Segmenter | None, done: Callable[[float], None]
) -> EmbeddedSegments:
    """Reads a minute of the track at a time, and tells `done` how many seconds it has reached."""
    plans = plan_scenes(len(track) // HOP) if len(track) >= _SHORTEST * HOP else []
    scenes, pieces = list[Window](), list[Segment]()
    vectors = [np.zeros((0, embedder.embedding_size), np.float32)]
    for first in range(0, len(plans), _SCENES_AT_ONCE):
        some = plans[first : first + _SCENES_AT_ONCE]
        start, stop = some[0][0], some[-1][0] + SCENE_FRAMES
        samples = track.read(start * HOP, (stop - start) * HOP)
        seen = list(_scenes(samples, some, segmenter))
        cut = [each for scene in seen for each in _pieces_of(scene, segmenter is not None)]
        framed = samples[: len(samples) // HOP * HOP].reshape(-1, HOP)
        kept, found = embed_samples(
            [framed[each.heard - start].ravel() for each in cut], RATE, embedder
        )
        scenes, pieces = [*scenes, *seen], [*pieces, *(cut[each] for each in kept)]
        vectors.append(found)
        done(stop * FRAME)
    return EmbeddedSegments(scenes, pieces, np.concatenate(vectors))


def samples_of(track: Waveform, frames: NDArray[np.intp]) -> NDArray[np.float32]:
    span = track.read(int(frames[0]) * HOP, int(frames[-1] - frames[0] + 1) * HOP)
    return span.reshape(-1, HOP)[frames - frames[0]].ravel()


def _scenes(
    samples: NDArray[np.float32], plans: list[tuple[int, range]], segmenter: Segmenter | None
) -> Iterator[Window]:
    """The segmentation model hears voices in barks and engines, so the detector must agree."""
    track, first = Waveform.of(samples, Audio(RATE)), plans[0][0]
    chances, speaking = speech_probabilities(track), np.zeros(len(samples) // HOP, bool)
    for start, stop in speech_spans(track, chances=chances) // HOP:
        speaking[start:stop] = True
    plain = [Window.of_speech(x, speaking[x - first :][:SCENE_FRAMES], core) for x, core in plans]
    if segmenter is None or chances.max() < _PLAUSIBLE:
        yield from plain
        return
    times = np.arange(len(speaking)) * FRAME
    by_frame = np.interp(times, np.arange(len(chances)) * FRAME_SECONDS, chances)
    for scene, detected in zip(segmenter.scenes(samples, plans), plain, strict=True):
        is_speech = detected.voices.any() or _is_clear(scene, by_frame[scene.start - first :])
        yield scene if is_speech else detected


def _is_clear(scene: Window, chances: NDArray[np.floating]) -> bool:
    """Whether the model is sure of a word that the detector, by its `chances`, finds plausible.

    Barks and sneezes raise the detector's probability only for a moment, so it is averaged.
    """
    voiced = scene.crowd[:, 0]
    return any(
        np.sum(voiced[start:stop] > _CLEAR) >= _WORD and chances[start:stop].mean() >= _PLAUSIBLE
        for start, stop in spans_of(voiced > 0.5)
    )


def _pieces_of(scene: Window, is_segmented: bool) -> Iterator[Segment]:
    speaking = scene.voices > 0.5
    for voice, active in enumerate(speaking.T):
        frames = scene.start + np.flatnonzero(active & (speaking.sum(axis=1) == 1))
        if not (alone := len(frames) >= _SHORTEST):
            frames = scene.start + np.flatnonzero(active)
        # Without the segmentation model, anyone may be speaking after a pause.
        pauses = np.flatnonzero((np.diff(frames) > _SHORTEST) & (not is_segmented)) + 1
        for run in np.split(frames, pauses):
            own = run[(run >= scene.core.start) & (run < scene.core.stop)]
            if len(run) < _SHORTEST or len(own) < _SHORTEST // 2:
                continue
            for part in _split(own, _LONGEST if is_segmented else _LONGEST_UNSEGMENTED):
                nearest = np.argsort(np.abs(run - np.median(part)), kind="stable")[:_ENOUGH]
                heard = part if len(part) >= _ENOUGH else np.union1d(part, run[nearest])
                yield Segment(scene, voice, part, heard, alone)


def _split(frames: NDArray[np.intp], longest: int) -> list[NDArray[np.intp]]:
    """At a pause if there is one, since that is where an unnoticed change of speaker would be."""
    if len(frames) <= longest:
        return [frames]
    places = np.arange(len(frames) // 4, len(frames) * 3 // 4)
    merit = frames[places] - frames[places - 1] - np.abs(places / len(frames) - 0.5)
    cut = places[np.argmax(merit)]
    return _split(frames[:cut], longest) + _split(frames[cut:], longest)
