"""A gallery together with the model whose embeddings it holds: what `Model.gallery` returns."""

from __future__ import annotations

from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfspk.base.errors import UserError
from tfspk.corpus import Corpus
from tfspk.runtime.clips import Clip, as_corpus
from tfspk.runtime.gallery_file import Enrolled, EnrolledClip, GalleryFile, checked_name
from tfspk.runtime.inputs import open_inputs
from tfspk.runtime.verdicts import Identification, Voiceprint, best_of, judge

if TYPE_CHECKING:
    from tfspk.runtime.verifier import Verifier


class Gallery:
    """Enrolled speakers in one SQLite file. Every call sees what other processes have written."""

    def __init__(self, verifier: Verifier, path: Path) -> None:
        self._verifier, self._file = verifier, GalleryFile(path)
        self._fingerprint = verifier.embedder.card.fingerprint
        self._file.require_model(self._fingerprint)

    def enroll(self, speaker: str, *clips: Clip, sample_rate: int | None = None) -> int:
        """Adds the clips to a new or known speaker, and returns how many were not there already.

        If one clip is unusable, none is added.
        """
        name = checked_name(speaker)
        if not clips:
            raise UserError(f"Give at least one clip of '{name}'.")
        entries = []
        for clip in clips:
            corpus = as_corpus(clip, sample_rate, self._verifier.embedder.card)
            entries.append(EnrolledClip(name, corpus.ids[0], self._verifier.voiceprint(corpus)))
        return self._file.add(self._fingerprint, entries)

    def enroll_corpus(self, data: str | PathLike[str] | Corpus) -> int:
        """As `enroll`, for every speaker of a corpus. Unusable clips are skipped and counted."""
        embedder = self._verifier.embedder
        corpus = data if isinstance(data, Corpus) else open_inputs(fspath(data), embedder.card)
        corpus.require_speakers(1)
        embedded, label_of = (
            embedder.extract(corpus),
            dict(zip(corpus.ids, corpus.labels, strict=True)),
        )
        entries = [
            EnrolledClip(corpus.label_names[label_of[name]], name, Voiceprint(vector, seconds))
            for name, vector, seconds in zip(
                embedded.ids, embedded.vectors, embedded.seconds, strict=True
            )
        ]
        return self._file.add(self._fingerprint, entries)

    def identify(
        self,
        clip: Clip,
        sample_rate: int | None = None,
        *,
        top: int = 3,
        threshold: float | None = None,
    ) -> Identification:
        """The closest speaker, if close enough, and the `top` candidates."""
        enrolled = self._file.clips(self._fingerprint)
        numbers: dict[str, int] = {}
        owners = np.array([numbers.setdefault(each.speaker, len(numbers)) for each in enrolled])
        known = [each.voiceprint for each in enrolled]
        test = self._verifier.voiceprint(clip, sample_rate)
        verdicts = judge(known, owners, test, self._verifier.calibration, threshold)
        return best_of(list(numbers), verdicts, top)

    def speakers(self) -> dict[str, Enrolled]:
        """Each speaker's number of `clips` and their `seconds`, in order of name."""
        return self._file.speakers() if self._file.path.exists() else {}

    def remove(self, speaker: str) -> int:
        """Erases a speaker, and returns how many clips they had."""
        return self._file.remove(speaker)
