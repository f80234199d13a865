"""Enrolled speakers, with the model whose embeddings they are: what `Model.gallery` returns."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from tfspk.base.errors import UserError, some_of
from tfspk.corpus import Corpus
from tfspk.embedding.clips import several
from tfspk.embedding.inputs import Data, open_inputs
from tfspk.scoring.speakers import EnrolBy, check_enrol_by
from tfspk.verification.gallery_file import (
    Enrolled,
    EnrolledClip,
    GalleryFile,
    ListedClip,
    Maker,
    checked_name,
)
from tfspk.verification.mix_ups import Finding, SuspectClips, find_mix_ups
from tfspk.verification.verdict import Identification, Judge, Verdict, Voiceprint
from tfspk.verification.voiceprint import voiceprints_of

if TYPE_CHECKING:
    from tfspk.verification.model import Model, Voice

log = logging.getLogger(__name__)


class ClipsAdded(int):
    """How many clips were new. `findings` says which were left out as suspect, and why."""

    findings: Sequence[Finding] = ()


class Gallery:
    """Speakers in one SQLite file. Threads may share it, and it sees what other processes write."""

    def __init__(self, model: Model, path: Path, enrol_by: EnrolBy = "scores") -> None:
        check_enrol_by(enrol_by)
        self.path, self._model, self._enrol_by = path, model, enrol_by
        self._file = GalleryFile(path)
        self._file.require_model(model.fingerprint)
        self._everybody: tuple[object, Judge] | None = None
        self._lock = Lock()

    def enroll(
        self, speaker: str, *clips: Voice, sample_rate: int | None = None, force: bool = False
    ) -> int:
        """Adds the clips to a new or known speaker, and returns how many were not there already.

        If one clip is unusable, none is added. If one is unlike the speaker's others, or a new
        speaker sounds like an enrolled one, `SuspectClips` is raised, unless you give `force`.
        """
        return self.enroll_all({speaker: clips}, sample_rate=sample_rate, force=force)

    def enroll_all(
        self,
        speakers: Mapping[str, Sequence[Voice]],
        *,
        sample_rate: int | None = None,
        force: bool = False,
    ) -> int:
        """As `enroll`, for several speakers at once: either all are added, or none."""
        clips = []
        for speaker, given in speakers.items():
            name, voices = checked_name(speaker), [x for y in given for x in self._unpacked(y)]
            if not voices:
                raise UserError(f"Give at least one clip of '{name}'.")
            found = self._model.voiceprints(voices, sample_rate, vad=self._file.vad())
            named = [each.ids[0] if isinstance(each, Corpus) else each for each in voices]
            sources = [str(each) if isinstance(each, str | PathLike) else "" for each in named]
            clips += [EnrolledClip(name, *each) for each in zip(sources, found, strict=True)]
        if not force and (findings := self._mix_ups(clips)):
            raise SuspectClips(list(findings.values()))
        return self._add(clips)

    def enroll_corpus(
        self, data: Data, *, sample_rate: int | None = None, force: bool = False
    ) -> ClipsAdded:
        """As `enroll`, for a corpus or (clip, speaker) pairs.

        Unusable and suspect clips are left out, and the rest are added. The result is their number,
        and has the `findings` on the suspect ones.
        """
        corpus = open_inputs(data, self._model.card, clip_rate=sample_rate)
        corpus.require_speakers(1)
        names = [checked_name(name) for name in corpus.label_names]
        found = voiceprints_of(self._model.embedder_with(self._file.vad()), corpus, skip=True)
        clips = [
            EnrolledClip(names[label], source, found[source])
            for label, source in zip(corpus.labels, corpus.ids, strict=True)
            if source in found
        ]
        findings = {} if force else self._mix_ups(clips)
        if len(findings) == len(clips):
            raise SuspectClips(list(findings.values()))
        if findings:
            messages = some_of([finding.message for finding in findings.values()])
            log.warning("Left out %d: %s. `force` enrols them too.", len(findings), messages)
        added = ClipsAdded(self._add([x for at, x in enumerate(clips) if at not in findings]))
        added.findings = list(findings.values())
        return added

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
        return judge.verify(self._voiceprint(clip, sample_rate), threshold)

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
        return judge.identify(self._voiceprint(clip, sample_rate), top, threshold)

    def speakers(self) -> dict[str, Enrolled]:
        """Each speaker's `clips`, `seconds` and seconds of `speech`, in order of name."""
        return self._file.speakers() if self.path.exists() else {}

    def clips(self, speaker: str) -> list[ListedClip]:
        """A speaker's clips in the order of enrolment: `number`, `source` and `seconds`."""
        return self._file.clips(speaker)

    def remove(self, speaker: str, clip: int | str | PathLike[str] | None = None) -> int:
        """Erases a speaker, or one of their clips by its number or source. Returns how many."""
        return self._file.remove(speaker, clip)

    def _unpacked(self, given: Voice) -> list[Voice]:
        """A list stands for its clips, and what `embed` makes of one for its embeddings."""
        takes_audio = self._model.card.inputs.feature_width is None
        if isinstance(given, Voiceprint):
            return [given]
        if isinstance(given, list | tuple) and any(isinstance(x, Voiceprint) for x in given[:1]):
            return list(given)
        size = self._model.embedder.embedding_size
        if takes_audio and isinstance(given, np.ndarray) and given.shape[1:] == (size,):
            return list(given)
        return list(several(given, not takes_audio) or [given])

    def _mix_ups(self, clips: list[EnrolledClip]) -> dict[int, Finding]:
        enrolled = self._file.roll(self._model.fingerprint) if self._file.has_clips() else None
        return find_mix_ups(clips, enrolled, self._model.calibration)

    def _add(self, clips: list[EnrolledClip]) -> int:
        return self._file.add(Maker(self._model.fingerprint, self._model.embedder.vad), clips)

    def _voiceprint(self, clip: Voice, sample_rate: int | None) -> Voiceprint:
        """Made the way that the enrolled ones were, since only such scores can be compared."""
        return self._model.voiceprints([clip], sample_rate, vad=self._file.vad())[0]

    def _judge_of(self, speaker: str | None) -> Judge:
        roll = self._file.roll(self._model.fingerprint, speaker)
        return Judge(roll, self._model.calibration, self._enrol_by)

    def _judge_of_everybody(self) -> Judge:
        with self._lock:
            # The version is read first, so that a write in between costs only a second reading.
            state = self._file.version(), self._model.calibration
            if self._everybody is None or self._everybody[0] != state:
                self._everybody = state, self._judge_of(None)
            return self._everybody[1]
