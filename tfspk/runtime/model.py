"""A trained model, ready to use: what `tfspk.load` returns."""

from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.runtime.clips import Clip, as_corpus
from tfspk.runtime.gallery import Gallery
from tfspk.runtime.prediction import Prediction, predict
from tfspk.runtime.verdicts import Verdict
from tfspk.runtime.verifier import Verifier
from tfspk.scoring.calibration import Calibration

_Path = str | PathLike[str]


class Model:
    """Embeds, compares and labels recordings. Get one from `tfspk.load`.

    A clip is an audio file, or an array `[samples]` or `[samples, channels]`: floats in -1..1, or
    integer PCM. A model trained on stored features takes `[frames, width]`. `sample_rate` is the
    arrays' rate in Hz, if it is not the model's. An empty, silent or short clip is a UserError.
    """

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier

    @property
    def sample_rate(self) -> int:
        """In Hz. Files are converted to it; arrays are taken to have it, unless told otherwise."""
        return self._verifier.embedder.card.sample_rate

    @property
    def labels(self) -> tuple[str, ...]:
        """The training speakers, classes or ids."""
        return self._verifier.embedder.card.labels

    @property
    def fingerprint(self) -> str:
        """Equal for models whose embeddings can be compared, such as a run and its export."""
        return self._verifier.embedder.card.fingerprint

    @property
    def calibration(self) -> Calibration | None:
        """None if there is none, or if it was fitted on other weights."""
        return self._verifier.calibration

    def embed(self, clip: Clip, sample_rate: int | None = None) -> NDArray[np.float32]:
        """The raw embedding, `[size]`."""
        return self._verifier.voiceprint(clip, sample_rate).vector

    def score(self, first: Clip, second: Clip, sample_rate: int | None = None) -> float:
        """The cosine of two clips, centred if the model is calibrated: higher for one speaker."""
        return self.verify(first, second, sample_rate).score

    def verify(
        self,
        first: Clip,
        second: Clip,
        sample_rate: int | None = None,
        *,
        threshold: float | None = None,
    ) -> Verdict:
        """The score, the likelihood ratio and the decision, as far as the model is calibrated."""
        one, other = (self._verifier.voiceprint(clip, sample_rate) for clip in (first, second))
        return self._verifier.compare(one, other, threshold)

    def gallery(self, path: _Path) -> Gallery:
        """The speakers enrolled in this SQLite file, which the first enrolment makes."""
        return Gallery(self._verifier, Path(path).expanduser())

    def predict(
        self, clip: Clip, sample_rate: int | None = None, *, id: str | None = None
    ) -> Prediction:
        """A classifier's or tagger's labels, or how unlike its `id` a clip sounds."""
        embedder = self._verifier.embedder
        return predict(embedder, as_corpus(clip, sample_rate, embedder.card), id)
