"""A trained model, ready to use."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError
from tfspk.embedding.clips import Clip, several
from tfspk.embedding.embedder import Chunking, Embedder, Problems, report
from tfspk.embedding.inputs import open_clips
from tfspk.embedding.prediction import Prediction, predict
from tfspk.scoring.speakers import EnrolBy
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.calibration.storage import ModelCalibration
from tfspk.verification.gallery import Gallery
from tfspk.verification.verdict import Judge, Verdict, Voiceprint
from tfspk.verification.voiceprint import voiceprints_of
from tfspk.verification.voiceprint_file import read_voiceprints

log = logging.getLogger(__name__)

Voice = Clip | Voiceprint

LONGEST_CLIP_SECONDS = 600  # Of a clip to decide on. A few seconds are enough.

_LARGEST_EMBEDDING = 2**14  # A longer array is surely samples.


class TimedEmbedding(NamedTuple):
    """`start` and `end` are seconds into the clip."""

    start: float
    end: float
    embedding: NDArray[np.float32]


class Model:
    """Embeds, compares and labels recordings. Get one from `tfspk.load`. Threads may share it.

    A clip is an audio file's path, its bytes, the open file, or an array `[samples]` or
    `[samples, channels]`: floats in -1..1, or integer PCM. A model trained on stored features takes
    `[frames, width]`. `sample_rate` is the arrays' rate in Hz, if it is not the model's. An empty,
    silent or short clip is a UserError. Wherever voices are compared, a voiceprint can stand for
    its clip. `score` takes a bare embedding too.

    Attributes:
        card: What is known of the model before its network is loaded.
    """

    def __init__(
        self,
        stored: StoredModel,
        open_embedder: Callable[[StoredModel, str | None], Embedder],
        chunking: Chunking | None = None,
        node: str | None = None,
    ) -> None:
        self.stored, self.card, self.chunking = stored, stored.card_at(node), chunking or Chunking()
        self._open_embedder, self._node = open_embedder, node
        self._embedder: Embedder | None = None
        self._galleries: dict[tuple[Path, str], Gallery] = {}
        self._lock = RLock()

    @property
    def embedder(self) -> Embedder:
        """The network is loaded at first use, so that a command can check its data first."""
        with self._lock:
            if self._embedder is None:
                opened = self._open_embedder(self.stored, self._node)
                self._embedder = replace(opened, chunking=self.chunking)
            return self._embedder

    @property
    def sample_rate(self) -> int:
        """In Hz. Files are converted to it; arrays are taken to have it, unless told otherwise."""
        return self.card.sample_rate

    @property
    def labels(self) -> tuple[str, ...]:
        """The training speakers, classes or ids."""
        return self.card.labels

    @property
    def fingerprint(self) -> str:
        """Equal for models whose embeddings can be compared, such as a run and its export."""
        return self.embedder.card.fingerprint

    @cached_property
    def calibration(self) -> Calibration | None:
        """None if there is none, or, with a warning, if it was fitted on other weights."""
        card = self.embedder.card
        if card.calibration is None:
            return None
        if not card.is_calibrated:
            log.warning(
                "The calibration in %s is not used: it was fitted on other weights or at another "
                "node (model %s; this is %s). Choose the `checkpoint` and `node` that it was "
                "fitted with, or calibrate again.",
                *(self.stored.location, card.calibration.fingerprint, card.fingerprint),
            )
            return None
        if card.calibration.vad != self.embedder.vad:
            log.warning(
                "The model was calibrated with `vad=%s`. Otherwise its ratios may be off.",
                card.calibration.vad,
            )
        if card.calibration.fitted.tail is None:
            log.warning(
                "%s was calibrated by an earlier tfspk. Its threshold does not hold over other "
                "channels, nor allow for a gallery's size. Calibrate again.",
                self.stored.location,
            )
        return card.calibration.fitted

    def adopt(self, calibration: ModelCalibration) -> None:
        """Takes up a calibration that has just been fitted."""
        with self._lock:
            card = replace(self.embedder.card, calibration=calibration)
            self.card = replace(self.card, calibration=calibration)
            self._embedder, self.calibration = replace(self.embedder, card=card), calibration.fitted

    def with_views(self, views: int) -> Embedder:
        """A segment classifier that averages its `probabilities` over this many views."""
        raise NotImplementedError("Views need TensorFlow. Open the model with tfspk.load.")

    def embed(
        self, clip: Clip | Iterable[Clip], sample_rate: int | None = None
    ) -> NDArray[np.float32]:
        """The raw embedding `[size]`. A list of clips is run in batches: `[clips, size]`."""
        clips = several(clip, self.card.inputs.feature_width is not None)
        if clips == []:
            return np.zeros((0, self.embedder.embedding_size), np.float32)
        corpus = open_clips([clip] if clips is None else clips, sample_rate, self.card)  # type: ignore[list-item]
        vectors = self.embedder.extract(corpus, skip=False).vectors[np.argsort(corpus.items)]
        return vectors[0] if clips is None else vectors

    def embed_windows(
        self, clip: Clip, sample_rate: int | None = None, *, seconds: float = 2, step: float = 1
    ) -> list[TimedEmbedding]:
        """An embedding for `seconds` of sound, every `step` seconds of it, in order."""
        per_second = self.sample_rate / self.card.params.frontend.hop_samples
        size, hop = round(seconds * per_second), round(step * per_second)
        if size < self.chunking.min_chunk_size or not 1 <= hop <= size:
            least = self.chunking.min_chunk_size / per_second
            raise UserError(
                f"Give `seconds` of at least {least:g}, and a `step` from 0.01 to that."
            )
        embedder = replace(self.embedder, chunking=replace(self.chunking, chunk_size=size, hop=hop))
        corpus = open_clips([clip], sample_rate, self.card)
        problems: Problems = {}
        windows = sorted(embedder.windows(corpus, problems), key=lambda each: each.start)
        report(corpus, problems, skip=False)
        return [TimedEmbedding(each.start, each.end, each.outputs["embedding"]) for each in windows]

    def voiceprint(self, clip: Voice, sample_rate: int | None = None) -> Voiceprint:
        """All that a later decision needs of a clip. One without speech raises `NoSpeech`."""
        return self.voiceprints([clip], sample_rate)[0]

    def voiceprints(
        self, clips: Sequence[Voice], sample_rate: int | None = None, *, vad: bool | None = None
    ) -> list[Voiceprint]:
        """As `voiceprint`, in batches. `vad` overrides the model's own setting."""
        stored = [self._as_stored(clip, sample_rate) for clip in clips]
        for clip, found in zip(clips, stored, strict=True):
            if found is not None and not isinstance(clip, Voiceprint):
                raise UserError(
                    "A bare embedding cannot be checked for speech, so no decision is made on it. "
                    "Give the clip, or what model.voiceprint(clip) returns. If you know that it is "
                    "of one person's speech, give tfspk.Voiceprint(embedding)."
                )
        sounds = [clip for clip, found in zip(clips, stored, strict=True) if found is None]
        heard = iter(self._hear(sounds, sample_rate, vad) if sounds else ())  # type: ignore[arg-type]
        return [found or next(heard) for found in stored]

    def embedder_with(self, vad: bool | None) -> Embedder:
        """The embedder that cuts out pauses, or does not. None is the model's own setting."""
        if vad in (None, self.embedder.vad):
            return self.embedder
        return replace(self.embedder, chunking=replace(self.chunking, vad=vad))

    def read_voiceprints(self, path: str | PathLike[str]) -> dict[str, Voiceprint]:
        """By id, the voiceprints that `tfspk-extract --voiceprints` stored with this model."""
        return read_voiceprints(Path(path).expanduser(), self.fingerprint)

    def score(self, first: Voice, second: Voice, sample_rate: int | None = None) -> float:
        """The cosine of two clips, centred if the model is calibrated: higher for one speaker."""
        one, other = (
            self._as_stored(each, sample_rate) or Voiceprint(self.embed(each, sample_rate))  # type: ignore[arg-type]
            for each in (first, second)
        )
        centring = self.calibration and replace(self.calibration, quality=(), cohort=None)
        return Judge.of_one(one, centring).verify(other).score

    def verify(
        self,
        first: Voice,
        second: Voice,
        sample_rate: int | None = None,
        *,
        threshold: float | None = None,
    ) -> Verdict:
        """The score, the likelihood ratio and the decision, as far as the model is calibrated.

        A clip without speech raises `NoSpeech`. A pair that cannot be judged is not accepted, and
        has a `reason`.
        """
        one, other = (self.voiceprint(each, sample_rate) for each in (first, second))
        return Judge.of_one(one, self.calibration).verify(other, threshold)

    def gallery(self, path: str | PathLike[str], *, enrol_by: EnrolBy = "scores") -> Gallery:
        """The speakers enrolled in this SQLite file, which the first enrolment makes.

        Args:
            enrol_by: What is averaged over a speaker's clips. With "embeddings", as in Kaldi, more
                impostors reach a threshold that was fitted on pairs of clips.
        """
        fresh = Gallery(self, Path(path).expanduser(), enrol_by)
        with self._lock:  # An earlier one has read the file already.
            return self._galleries.setdefault((fresh.path.absolute(), enrol_by), fresh)

    def predict(
        self, clip: Clip, sample_rate: int | None = None, *, id: str | None = None
    ) -> Prediction:
        """A classifier's or tagger's labels, or how unlike its `id` a clip sounds."""
        return predict(self.embedder, open_clips([clip], sample_rate, self.card), id)

    def _hear(
        self, clips: Sequence[Clip], sample_rate: int | None, vad: bool | None
    ) -> list[Voiceprint]:
        corpus = open_clips(clips, sample_rate, self.card, LONGEST_CLIP_SECONDS)
        found = voiceprints_of(self.embedder_with(vad), corpus, skip=False)
        return [found[name] for name in corpus.ids[np.argsort(corpus.items)]]

    def _as_stored(self, voice: Any, sample_rate: int | None) -> Voiceprint | None:
        """None for a clip. A vector of the embedding's size is far too short to be one."""
        is_certain = isinstance(voice, Voiceprint)
        vector, seconds, speech, profile = voice if is_certain else Voiceprint(voice)
        is_list = isinstance(vector, list | tuple) and several(vector, False) is None
        if not (is_list or hasattr(vector, "__array__")) or np.size(vector) > _LARGEST_EMBEDDING:
            return None
        vector, size = np.asarray(vector), self.embedder.embedding_size
        if vector.dtype.kind == "f" and vector.shape in ((size,), (1, size)):
            if not np.isfinite(vector).all() or not vector.any():
                raise UserError("The embedding is all zeros, or not finite. Embed the clip again.")
            return Voiceprint(
                vector.reshape(size).astype(np.float32), float(seconds), speech, profile
            )
        fewest = self.card.params.frontend.samples_for(self.chunking.min_chunk_size)
        fewest = fewest * (sample_rate or self.sample_rate) // self.sample_rate
        if is_certain or (
            vector.dtype.kind == "f" and vector.ndim == 1 and 0 < len(vector) < fewest
        ):
            raise UserError(
                f"An array of {vector.size:,} numbers is too short for a clip, and this model's "
                f"embeddings have {size}. Give a longer clip, or an embedding from this model."
            )
        return None
