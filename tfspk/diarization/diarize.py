"""One recording from end to end: pieces, their speakers, turns, names and words."""

import json
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict

import numpy as np

from tfspk.audio.waveform import Clip, Waveform
from tfspk.base.arguments import File, check_keywords, opened
from tfspk.base.errors import UserError, some_of
from tfspk.base.terminal import ProgressBar, clock
from tfspk.diarization.alignment import on_players_clock, within_part
from tfspk.diarization.channels import split_channels
from tfspk.diarization.conversation import Conversation, open_recording
from tfspk.diarization.earlier_results import Seen, Solos, solos_in, solos_in_history, solos_in_seen
from tfspk.diarization.formats.transcript import attributed, closed, read_transcript
from tfspk.diarization.history import remember
from tfspk.diarization.naming import (
    SpeakerSegments,
    check_naming,
    enrol,
    enrolled_labels,
    name_speakers,
    voiceprints_to_enrol,
)
from tfspk.diarization.segmentation import FRAME, Segmentation, open_segmenter
from tfspk.diarization.segments import listen
from tfspk.diarization.tracking import label_pieces
from tfspk.diarization.turns import Cue, Diarization, Turn
from tfspk.diarization.voting import SpeakerSpan, one_at_a_time, spans_from
from tfspk.verification.gallery import Gallery
from tfspk.verification.gallery_file import checked_name
from tfspk.verification.model import LoadedModel
from tfspk.verification.voiceprint import Voiceprint

log = logging.getLogger(__name__)

Speakers = dict[str, SpeakerSegments]

_LABEL = re.compile(r"speaker\d+")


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
    seen: Seen | None
    force: bool
    transcript: File | None


class Diarizer:
    """Checks the arguments and reads their files at once, so that no mistake costs a long wait."""

    def __init__(self, model: LoadedModel, arguments: DiarizingArguments) -> None:
        check_keywords("diarize", arguments, DiarizingArguments)
        if model.card.inputs.feature_width is not None or model.card.inputs.channels > 1:
            takes = model.card.inputs.describe()
            raise UserError(f"Diarizing needs a model of mono audio, and this one takes {takes}.")
        self._model, self._arguments = model, arguments
        self._least, self._most = _counts(arguments)
        self._cues = opened(arguments.get("transcript"), read_transcript)
        if self._cues == []:
            log.warning("The transcript %s holds no words.", arguments["transcript"])
        self._gallery = opened(arguments.get("gallery"), partial(Gallery, model))
        self._enroll = arguments.get("enroll") or {}
        if arguments.get("seen") is not None and not self._enroll:
            raise UserError("`seen` says whose labels `enroll` uses. Give that too.")
        check_naming(model, self._gallery, arguments.get("threshold"), self._enroll)
        self._segmenter = open_segmenter(arguments.get("segmentation"))

    def open(self, clip: Clip, sample_rate: int | None = None) -> Conversation:
        by_channel = bool(self._arguments.get("by_channel"))
        return open_recording(clip, sample_rate or self._model.card.sample_rate, by_channel)

    def run(
        self,
        recording: Conversation,
        writing: Callable[[Diarization], AbstractContextManager[object]] = nullcontext,
    ) -> Diarization:
        """`writing` prepares the outputs as it is entered, and puts them in place as it is left.

        So a failure to write enrols nobody, and a refusal to enrol replaces no file.
        """
        solos = self._solos_seen(recording)
        labelled, speakers = self._find_speakers(recording)
        if solos is None:
            solos = solos_in([labelled.turns], self._enroll, recording)
        voiceprints = self._voiceprints(speakers, solos)
        names = self._names(speakers, solos)
        found = labelled.renamed(names)
        found = replace(found, transcript=self._transcript(recording, found))
        with writing(found):
            self._remember(recording, labelled, names)  # It may have been printed by now.
            self._enrol(voiceprints, solos)
        return found

    def _solos_seen(self, recording: Conversation) -> Solos | None:
        """When each speaker to enrol talks alone. None if no earlier result says so."""
        if not self._enroll:
            return None
        if (seen := self._arguments.get("seen")) is not None:
            return solos_in_seen(seen, self._enroll, recording)
        repeated = self._settings() if _given_settings(self._arguments) else None
        return solos_in_history(self._enroll, recording, repeated)

    def _find_speakers(self, recording: Conversation) -> tuple[Diarization, Speakers]:
        tracks = split_channels(recording.waveform)
        spans, found = self._listen(tracks, recording.seconds)
        order = list(dict.fromkeys(number for _, _, number in spans))
        labels = {number: f"speaker{place}" for place, number in enumerate(order, 1)}
        if len(tracks) > 1:
            labels = {number: f"speaker{tracks.index(found[number].track) + 1}" for number in order}
        elif 0 < len(labels) < self._least:
            name = recording.waveform.name
            log.warning("%s has speech enough for only %d speaker(s).", name, len(labels))
        speakers = {labels[number]: found[number] for number in order}
        detects_overlap = self._segmenter is not None or len(tracks) > 1
        result = Diarization(
            recording=recording.name,
            seconds=recording.seconds,
            turns=_turns(spans if detects_overlap else one_at_a_time(spans), labels),
            exclusive_turns=_turns(one_at_a_time(spans), labels),
            centroids={label: pieces.centroid for label, pieces in speakers.items()},
            detects_overlap=detects_overlap,
            source=recording.source,
        )
        return result, speakers

    def _listen(
        self, tracks: list[Waveform], seconds: float
    ) -> tuple[list[SpeakerSpan], list[SpeakerSegments]]:
        """The spans in order, and the speakers whose places in the list are their numbers."""
        spans, speakers, embedder = (
            list[SpeakerSpan](),
            list[SpeakerSegments](),
            self._model.embedder,
        )
        counts = (1, 1) if len(tracks) > 1 else (self._least, self._most)
        with ProgressBar("Diarizing", seconds * len(tracks)) as bar:
            for side, track in enumerate(tracks):
                done = partial(lambda before, now: bar.update(before + now), side * seconds)
                heard = listen(track, embedder, self._segmenter, done)
                numbers = label_pieces(heard, track, embedder, *counts)
                for start, stop, number in spans_from(heard, numbers):
                    spans.append((start, stop, len(speakers) + number))
                for number in np.unique(numbers):
                    speakers.append(SpeakerSegments(track, heard, numbers == number))
        return sorted(spans), speakers

    def _names(self, speakers: Speakers, solos: Solos) -> dict[str, str]:
        if self._gallery is None:
            return {}
        enrolled = enrolled_labels(speakers, solos)
        known = {label: checked_name(self._enroll[seen]) for label, seen in enrolled.items()}
        threshold = self._arguments.get("threshold")
        return name_speakers(self._model, self._gallery, speakers, threshold, known)

    def _transcript(self, recording: Conversation, found: Diarization) -> list[Cue]:
        cues, origin = self._cues or [], recording.waveform.origin
        if "@" in recording.part and origin and origin.part is not None:
            cues = within_part(cues, origin.part.start or 0, recording.seconds)
        cues = on_players_clock(cues, origin.gaps if origin else (), found.exclusive_turns)
        cues = closed(cues, recording.seconds)
        if late := [cue.text[:30] for cue in cues if cue.start > recording.seconds + 1]:
            log.warning("The transcript goes on past the recording's end: %s.", some_of(late, 1))
        return attributed(cues, found.exclusive_turns)

    def _voiceprints(self, speakers: Speakers, solos: Solos) -> dict[str, Voiceprint]:
        if self._gallery is None or not solos:
            return {}
        return voiceprints_to_enrol(self._model, self._gallery, speakers, solos)

    def _enrol(self, voiceprints: Mapping[str, Voiceprint], solos: Solos) -> None:
        if self._gallery is None or not voiceprints:
            return
        enrol(self._gallery, self._enroll, voiceprints, bool(self._arguments.get("force")))
        for label, name in self._enroll.items():
            log.info(
                "Enrolled %s, first heard at %s, as %s in %s.",
                *(label, clock(solos[label].argmax() * FRAME), name, self._gallery.path),
            )

    def _remember(
        self, recording: Conversation, labelled: Diarization, names: Mapping[str, str]
    ) -> None:
        """Names are left out of the record, unless they could be taken for labels."""
        confusable = {label: name for label, name in names.items() if _LABEL.match(name)}
        settings = None if self._enroll else self._settings()
        remember(recording, settings, labelled.renamed(confusable).turns)

    def _settings(self) -> str:
        return json.dumps([self._model.fingerprint, _given_settings(self._arguments)])


def _given_settings(arguments: Mapping[str, Any]) -> list[str]:
    """Those that can change who gets which label."""
    names = "speakers", "min_speakers", "max_speakers", "by_channel"
    given = [f"{name}={arguments[name]}" for name in names if arguments.get(name)]
    if arguments.get("segmentation") is False:
        given.append("segmentation=False")
    return given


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


def _turns(spans: list[SpeakerSpan], names: Mapping[int, str]) -> list[Turn]:
    return [Turn(round(a * FRAME, 3), round(b * FRAME, 3), names[label]) for a, b, label in spans]
