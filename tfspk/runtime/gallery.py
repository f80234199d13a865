"""Enrolled speakers, with the model whose embeddings they are: what `Model.gallery` returns."""

from __future__ import annotations

import logging
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from tfspk.base.errors import UserError
from tfspk.corpus import Corpus
from tfspk.runtime.clips import several
from tfspk.runtime.gallery_file import (
    Enrolled,
    EnrolledClip,
    GalleryFile,
    Maker,
    checked_name,
)
from tfspk.runtime.inputs import Data, open_inputs
from tfspk.runtime.mix_ups import warn_of_mix_ups
from tfspk.runtime.screening import voiceprints_of
from tfspk.runtime.verdicts import Identification, Judge, Verdict, Voiceprint
from tfspk.scoring.speakers import EnrolBy, check_enrol_by

if TYPE_CHECKING:
    from tfspk.runtime.model import Model, Voice

log = logging.getLogger(__name__)


class Gallery:
    """Speakers in one SQLite file. Threads may share it, and it sees what other processes write."""

    def __init__(self, model: Model, path: Path, enrol_by: EnrolBy = "scores") -> None:
        check_enrol_by(enrol_by)
        self.path, self._model, self._enrol_by = path, model, enrol_by
        self._file = GalleryFile(path)
        self._file.require_model(model.fingerprint)
        self._everybody: tuple[object, Judge] | None = None
        self._lock, self._has_warned = Lock(), False

    def enroll(self, speaker: str, *clips: Voice, sample_rate: int | None = None) -> int:
        """Adds the clips to a new or known speaker, and returns how many were not there already.

        If one clip is unusable, none is added. A clip that is unlike the speaker's others, or like
        somebody else's, is added with a warning.
        """
        name, voices = checked_name(speaker), [x for each in clips for x in self._unpacked(each)]
        if not voices:
            raise UserError(f"Give at least one clip of '{name}'.")
        found = self._model.voiceprints(voices, sample_rate)
        named = [each.ids[0] if isinstance(each, Corpus) else each for each in voices]
        sources = [str(each) if isinstance(each, str | PathLike) else "" for each in named]
        return self._add([EnrolledClip(name, *each) for each in zip(sources, found, strict=True)])

    def enroll_corpus(self, data: Data, *, sample_rate: int | None = None) -> int:
        """As `enroll`, for a corpus or (clip, speaker) pairs. Unusable clips are only counted."""
        corpus = open_inputs(data, self._model.card, clip_rate=sample_rate)
        corpus.require_speakers(1)
        found = voiceprints_of(self._model.embedder, corpus, skip=True)
        names = (corpus.label_names[label] for label in corpus.labels)
        clips = zip(names, corpus.ids, strict=True)
        return self._add(
            [EnrolledClip(*each, found[each[1]]) for each in clips if each[1] in found]
        )

    def verify(
        self,
        speaker: str,
        clip: Voice,
        sample_rate: int | None = None,
        *,
        threshold: float | None = None,
    ) -> Verdict:
        """The log-in: whether the clip is of the speaker whom it claims to be."""
        judge = self._judge_of(speaker)
        return judge.verify(self._model.voiceprint(clip, sample_rate), threshold)

    def identify(
        self,
        clip: Voice,
        sample_rate: int | None = None,
        *,
        top: int = 3,
        threshold: float | None = None,
    ) -> Identification:
        """The closest speaker, if close enough, and the `top` candidates.

        A calibrated threshold rises with the number of people, so that its rate is a stranger's.
        """
        judge = self._judge_of_everybody()
        return judge.identify(self._model.voiceprint(clip, sample_rate), top, threshold)

    def speakers(self) -> dict[str, Enrolled]:
        """Each speaker's `clips`, `seconds` and seconds of `speech`, in order of name."""
        return self._file.speakers() if self.path.exists() else {}

    def remove(self, speaker: str) -> int:
        """Erases a speaker, and returns how many clips they had."""
        return self._file.remove(speaker)

    def _unpacked(self, given: Voice) -> list[Voice]:
        """A list stands for its clips, and what `embed` makes of one for its embeddings."""
        takes_audio = self._model.card.inputs.feature_width is None
        if isinstance(given, Voiceprint):
            return [given]
        size = self._model.embedder.embedding_size
        if takes_audio and isinstance(given, np.ndarray) and given.shape[1:] == (size,):
            return list(given)
        return list(several(given, not takes_audio) or [given])

    def _add(self, clips: list[EnrolledClip]) -> int:
        added, vad = self._file.add(Maker(self._model.fingerprint, self._model.embedder.vad), clips)
        self._compare_vad(vad)
        if added and (heard := [each for each in clips if each.voiceprint.speech is not None]):
            named = [each._replace(speaker=checked_name(each.speaker)) for each in heard]
            warn_of_mix_ups(
                named, self._file.roll(self._model.fingerprint)[0], self._model.calibration
            )
        return added

    def _judge_of(self, speaker: str | None) -> Judge:
        roll, vad = self._file.roll(self._model.fingerprint, speaker)
        self._compare_vad(vad)
        return Judge(roll, self._model.calibration, self._enrol_by)

    def _judge_of_everybody(self) -> Judge:
        with self._lock:
            # The version is read first, so that a write in between costs only a second reading.
            state = self._file.version(), self._model.calibration
            if self._everybody is None or self._everybody[0] != state:
                self._everybody = state, self._judge_of(None)
            return self._everybody[1]

    def _compare_vad(self, enrolled_with: bool | None) -> None:
        if enrolled_with not in (None, self._model.embedder.vad) and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s was enrolled with `vad=%s`, and these clips are embedded with `vad=%s`, so "
                "scores may be off. Use the former, or enrol everyone again in a new gallery.",
                *(self.path, enrolled_with, not enrolled_with),
            )
