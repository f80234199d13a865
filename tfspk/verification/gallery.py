"""Enrolled speakers, with the model whose embeddings they are: what `Model.gallery` returns."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from threading import Lock

import numpy as np

from tfspk.audio.waveform import Clip, Waveform, listed_clips
from tfspk.base.errors import UserError, some_of
from tfspk.embedding.embedder import Embedder
from tfspk.embedding.inputs import CorpusSource, open_inputs
from tfspk.scoring.speakers import EnrolBy, check_enrol_by
from tfspk.verification.checks import Finding
from tfspk.verification.gallery_file import (
    EmbeddingOrigin,
    Enrolled,
    EnrolledClip,
    GalleryFile,
    ListedClip,
    checked_name,
)
from tfspk.verification.mix_ups import SuspectClips, find_mix_ups
from tfspk.verification.model import LoadedModel
from tfspk.verification.verdict import Identification, SpeakerMatcher, Verdict
from tfspk.verification.voiceprint import Voiceprint, voiceprints_in, voiceprints_of

log = logging.getLogger(__name__)


class ClipsAdded(int):
    """How many clips were new. `findings` says which were left out as suspect, and why."""

    findings: Sequence[Finding] = ()


class Gallery:
    """Speakers in one SQLite file. Threads may share it, and it sees what other processes write."""

    def __init__(self, model: LoadedModel, path: Path, enrol_by: EnrolBy = "scores") -> None:
        check_enrol_by(enrol_by)
        self.path, self._model, self._enrol_by = path, model, enrol_by
        self._file = GalleryFile(path)
        self._file.require_model(model.fingerprint)
        self._everybody: tuple[object, SpeakerMatcher] | None = None
        self._lock = Lock()

    def enroll(
        self,
        speaker: str,
        *clips: Clip | Voiceprint,
        sample_rate: int | None = None,
        force: bool = False,
    ) -> int:
        """Adds the clips to a new or known speaker, and returns how many were not there already.

        If one clip is unusable, none is added. If one is unlike the speaker's others, or a new
        speaker sounds like an enrolled one, `SuspectClips` is raised, unless you give `force`.
        """
        return self.enroll_all({speaker: clips}, sample_rate=sample_rate, force=force)

    def enroll_all(
        self,
        speakers: Mapping[str, Sequence[Clip | Voiceprint]],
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
            found = voiceprints_of(self._embedder(), voices, sample_rate)
            named = [each.name if isinstance(each, Waveform) else each for each in voices]
            sources = [str(each) if isinstance(each, str | PathLike) else "" for each in named]
            clips += [EnrolledClip(name, *each) for each in zip(sources, found, strict=True)]
        if not force and (findings := self._mix_ups(clips)):
            raise SuspectClips(list(findings.values()))
        return self._add(clips)

    def enroll_corpus(
        self, data: CorpusSource, *, sample_rate: int | None = None, force: bool = False
    ) -> ClipsAdded:
        """As `enroll`, for a corpus or (clip, speaker) pairs.

        Unusable and suspect clips are left out, and the rest are added. The result is their number,
        and has the `findings` on the suspect ones.
        """
        corpus = open_inputs(data, self._model.card, clip_rate=sample_rate)
        corpus.require_speakers(1)
        names = [checked_name(name) for name in corpus.label_names]
        found = voiceprints_in(self._embedder(), corpus)
        clips = [
            EnrolledClip(names[label], source, found[source])
            for label, source in zip(corpus.labels, corpus.ids, strict=True)
            if source in found
        ]
        findings = {} if force else self._mix_ups(clips)
        if len(findings) == len(clips):
            raise SuspectClips(list(findings.values()))
        if findings:
            messages = some_of([f"{found.clip} ({found.code})" for found in findings.values()])
            log.warning("Left out %d: %s. `force` enrols them too.", len(findings), messages)
        added = ClipsAdded(self._add([x for at, x in enumerate(clips) if at not in findings]))
        added.findings = list(findings.values())
        return added

    def verify(
        self,
        speaker: str,
        clip: Clip | Voiceprint,
        sample_rate: int | None = None,
        *,
        threshold: float | None = None,
    ) -> Verdict:
        """The log-in: whether the clip is of the speaker whom it claims to be."""
        matcher = self._matcher_of(speaker)
        return next(
            iter(
                matcher.identify(
                    self.voiceprint(clip, sample_rate), 1, threshold
                ).candidates.values()
            )
        )

    def identify(
        self,
        clip: Clip | Voiceprint,
        sample_rate: int | None = None,
        *,
        top: int = 3,
        threshold: float | None = None,
    ) -> Identification:
        """The closest speaker, if close enough, and the `top` candidates.

        A calibrated threshold rises with the number of people, so that its rate is a stranger's.
        """
        matcher = self._matcher_of_everybody()
        return matcher.identify(self.voiceprint(clip, sample_rate), top, threshold)

    def voiceprint(self, clip: Clip | Voiceprint, sample_rate: int | None = None) -> Voiceprint:
        """As `Model.voiceprint`, but made the way that the enrolled ones were."""
        return voiceprints_of(self._embedder(), [clip], sample_rate)[0]

    def speakers(self) -> dict[str, Enrolled]:
        """Each speaker's `clips`, `seconds` and seconds of `speech`, in order of name."""
        return self._file.speakers() if self.path.exists() else {}

    def clips(self, speaker: str) -> list[ListedClip]:
        """A speaker's clips in the order of enrolment: `number`, `source` and `seconds`."""
        return self._file.clips(speaker)

    def remove(self, speaker: str, clip: int | str | PathLike[str] | None = None) -> int:
        """Erases a speaker, or one of their clips by its number or source. Returns how many."""
        return self._file.remove(speaker, clip)

    def _unpacked(self, given: Clip | Voiceprint) -> list[Clip | Voiceprint]:
        """A list stands for its clips, and what `embed` makes of one for its embeddings."""
        takes_audio = self._model.card.inputs.feature_width is None
        if isinstance(given, Voiceprint):
            return [given]
        size = self._model.embedder.embedding_size
        if takes_audio and isinstance(given, np.ndarray) and given.shape[1:] == (size,):
            return list(given)
        return list(listed_clips(given, not takes_audio) or [given])

    def _embedder(self) -> Embedder:
        """Cuts out pauses only if the enrolled clips lost theirs, so that scores compare."""
        embedder, vad = self._model.embedder, self._file.vad()
        if vad in (None, embedder.chunking.vad):
            return embedder
        return replace(embedder, chunking=replace(embedder.chunking, vad=vad))

    def _mix_ups(self, clips: list[EnrolledClip]) -> dict[int, Finding]:
        enrolled = (
            self._file.enrolled_clips(self._model.fingerprint) if self._file.has_clips() else None
        )
        return find_mix_ups(clips, enrolled, self._model.calibration)

    def _add(self, clips: list[EnrolledClip]) -> int:
        return self._file.add(
            EmbeddingOrigin(self._model.fingerprint, bool(self._model.embedder.chunking.vad)), clips
        )

    def _matcher_of(self, speaker: str | None) -> SpeakerMatcher:
        enrolled = self._file.enrolled_clips(self._model.fingerprint, speaker)
        return SpeakerMatcher(enrolled, self._model.calibration, self._enrol_by)

    def _matcher_of_everybody(self) -> SpeakerMatcher:
        with self._lock:
            # The version is read first, so that a write in between costs only a second reading.
            state = self._file.version(), self._model.calibration
            if self._everybody is None or self._everybody[0] != state:
                self._everybody = state, self._matcher_of(None)
            return self._everybody[1]
