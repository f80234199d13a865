"""One recording from end to end: pieces, their speakers, turns, names and words."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.base.terminal import ProgressBar
from tfspk.corpus import Audio, Corpus
from tfspk.corpus.audio import convert
from tfspk.corpus.table import Options
from tfspk.diarization.counting import label_pieces
from tfspk.diarization.naming import Voice, check_naming, name_speakers
from tfspk.diarization.pieces import Heard, listen
from tfspk.diarization.segmentation import FRAME, HOP, RATE, Segmentation, open_segmenter
from tfspk.diarization.transcript import attributed, read_transcript
from tfspk.diarization.turns import Diarization, Turn
from tfspk.diarization.voting import Span, one_at_a_time, spans_from
from tfspk.runtime.clips import Clip, gather, refuse
from tfspk.runtime.gallery import Gallery
from tfspk.runtime.model import Model
from tfspk.runtime.speech import Track
from tfspk.scoring.score import File, check_keywords, opened

log = logging.getLogger(__name__)

_CROSSTALK = 10 ** (-12 / 10)  # A side with less than this share of the other's power is its echo.
_LEVEL_FRAMES = 15


class DiarizingArguments(TypedDict, total=False):
    """`Model.diarize` describes each."""

    speakers: int | None
    min_speakers: int | None
    max_speakers: int | None
    by_channel: bool
    segmentation: Segmentation
    gallery: Gallery | File | None
    threshold: float | None
    enroll: Mapping[str, str] | None
    transcript: File | None


class Diarizer:
    """Checks the arguments and reads their files at once, so that no mistake costs a long wait."""

    def __init__(self, model: Model, arguments: DiarizingArguments) -> None:
        check_keywords("diarize", arguments, DiarizingArguments)
        if model.card.inputs.feature_width is not None or model.card.inputs.channels > 1:
            takes = model.card.inputs.describe()
            raise UserError(f"Diarizing needs a model of mono audio, and this one takes {takes}.")
        self._model, self._arguments, self.rate = model, arguments, RATE
        self._least, self._most = _counts(arguments)
        self._cues = opened(arguments.get("transcript"), read_transcript)
        if self._cues == []:
            log.warning("The transcript %s holds no words.", arguments["transcript"])
        self._gallery = opened(arguments.get("gallery"), model.gallery)
        check_naming(model, self._gallery, arguments.get("threshold"), arguments.get("enroll"))
        self._segmenter = open_segmenter(arguments.get("segmentation"))

    def open(self, clip: Clip, sample_rate: int | None = None) -> Corpus:
        channels = None if self._arguments.get("by_channel") else 1
        options = Options(RATE, on_reject=refuse, channels=channels)
        corpus = gather([clip], options, sample_rate or self._model.sample_rate)
        if channels is None and corpus.content == Audio(RATE):
            raise UserError(f"{corpus.name} has one channel, so it cannot be split `by_channel`.")
        return corpus

    def run(self, corpus: Corpus) -> Diarization:
        assert isinstance(corpus.content, Audio)
        whole, sides = Track.of(corpus, 0), corpus.content.channels
        tracks = [_side_of(whole, each) for each in range(sides)] if sides > 1 else [whole]
        seconds, spans, voices = len(whole) / RATE, list[Span](), list[Voice]()
        with ProgressBar("Diarizing", seconds * sides) as bar:
            for side, track in enumerate(tracks):
                done = partial(lambda before, now: bar.update(before + now), side * seconds)
                heard = listen(track, self._model.embedder, self._segmenter, done)
                counts = (1, 1) if sides > 1 else (self._least, self._most)
                labels = label_pieces(heard, track, self._model.embedder, *counts)
                spans += [(a, b, len(voices) + each) for a, b, each in spans_from(heard, labels)]
                voices += [(track, heard, labels == each) for each in np.unique(labels)]
        spans.sort()
        order = list(dict.fromkeys(label for _, _, label in spans))
        names = {label: f"speaker{number}" for number, label in enumerate(order, 1)}
        if sides > 1:
            names = {label: f"speaker{tracks.index(voices[label][0]) + 1}" for label in order}
        elif 0 < len(names) < self._least:
            log.warning("%s has speech enough for only %d speaker(s).", corpus.name, len(names))
        detects_overlap = self._segmenter is not None or sides > 1
        found = Diarization(
            recording=Path(corpus.name).stem.encode(errors="backslashreplace").decode(),
            seconds=seconds,
            turns=_turns(spans if detects_overlap else one_at_a_time(spans), names),
            exclusive_turns=_turns(one_at_a_time(spans), names),
            centroids={names[label]: _centroid(*voices[label][1:]) for label in order},
            detects_overlap=detects_overlap,
        )
        if self._gallery is not None:
            own = {names[label]: voices[label] for label in order}
            given = self._arguments.get("threshold"), self._arguments.get("enroll") or {}
            found = found.renamed(name_speakers(self._model, self._gallery, own, *given))
        if late := [cue.text[:30] for cue in self._cues or () if cue.start > seconds + 1]:
            log.warning("The transcript goes on past the recording's end: %s.", some_of(late, 1))
        return replace(found, transcript=attributed(self._cues or (), found.exclusive_turns))


def _counts(arguments: DiarizingArguments) -> tuple[int, int | None]:
    given: dict[str, Any] = {
        name: arguments.get(name) for name in ("speakers", "min_speakers", "max_speakers")
    }
    counts = {name: count for name, count in given.items() if count is not None}
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise UserError(f"`{name}` is {count!r}. Give a whole number from 1.")
        if arguments.get("by_channel"):
            raise UserError(f"`by_channel` takes each channel for one person. Drop `{name}`.")
    least = max(counts.get("speakers", 1), counts.get("min_speakers", 1))
    most = min((counts[x] for x in ("speakers", "max_speakers") if x in counts), default=None)
    if most is not None and least > most:
        listed = " and ".join(f"`{name}={count}`" for name, count in counts.items())
        raise UserError(f"{listed} contradict each other. Change or drop one.")
    return least, most


def _side_of(whole: Track, channel: int) -> Track:
    """One channel, muted wherever it only carries the echo of another."""

    def read(start: int, count: int) -> NDArray[np.float32]:
        samples = whole(start, count)
        padded = np.pad(samples, ((0, -len(samples) % HOP + _LEVEL_FRAMES * HOP), (0, 0)))
        powers = padded.reshape(-1, HOP, samples.shape[1]).var(axis=1).T
        levels = np.array([np.convolve(each, np.ones(_LEVEL_FRAMES), "same") for each in powers])
        is_own = np.repeat(levels[channel] >= _CROSSTALK * levels.max(axis=0), HOP)
        return convert(samples[:, channel] * is_own[: len(samples)], RATE, RATE)

    return Track(read, whole.spans, Audio(RATE))


def _turns(spans: list[Span], names: Mapping[int, str]) -> list[Turn]:
    return [Turn(round(a * FRAME, 3), round(b * FRAME, 3), names[label]) for a, b, label in spans]


def _centroid(heard: Heard, own: NDArray[np.bool_]) -> NDArray[np.float32]:
    return np.average(heard.vectors[own], axis=0, weights=heard.weights[own]).astype(np.float32)
