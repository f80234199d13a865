"""A trained model, ready to use: what `tfspk.load` returns."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.inference.calibrating import calibrate, calibration_trials, require_served_node
from tfspk.inference.clips import Clip, as_corpus
from tfspk.inference.gallery import Gallery
from tfspk.inference.prediction import Prediction, predict
from tfspk.inference.verdicts import Verdict
from tfspk.inference.verifier import Verifier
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
        return self._verifier.extractor.card.sample_rate

    @property
    def labels(self) -> tuple[str, ...]:
        """The training speakers, classes or ids."""
        return self._verifier.extractor.card.labels

    @property
    def fingerprint(self) -> str:
        """Equal for models whose embeddings can be compared, such as a run and its export."""
        return self._verifier.extractor.card.fingerprint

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

    def calibrate(
        self,
        data: _Path,
        trials: _Path | None = None,
        *,
        far: float = 0.01,
        quality: Sequence[str] = (),
        allow_commands: bool = False,
    ) -> Calibration:
        """Fits a calibration and stores it with the model, as `tfspk-calibrate` does."""
        stored, extractor = self._verifier.stored, self._verifier.extractor
        require_served_node(stored, extractor.card.params.embedding.node)
        listed = None if trials is None else Path(trials)
        chosen = calibration_trials(stored, fspath(data), listed, far, allow_commands)
        measures = [quality] if isinstance(quality, str) else quality
        fitted = calibrate(stored, extractor, chosen, far, measures)
        self._verifier.adopt(fitted)
        return fitted.fitted

    def gallery(self, path: _Path) -> Gallery:
        """The speakers enrolled in this SQLite file, which the first enrolment makes."""
        return Gallery(self._verifier, Path(path).expanduser())

    def predict(
        self, clip: Clip, sample_rate: int | None = None, *, id: str | None = None
    ) -> Prediction:
        """A classifier's or tagger's labels, or how unlike its `id` a clip sounds."""
        extractor = self._verifier.extractor
        return predict(extractor, as_corpus(clip, sample_rate, extractor.card), id)
