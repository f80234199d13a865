"""An extractor with the calibration that applies to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tfspk.experiment.calibration import ModelCalibration
from tfspk.experiment.source import StoredModel
from tfspk.inference.calibrating import usable_calibration
from tfspk.inference.clips import Clip, as_corpus
from tfspk.inference.verdicts import Verdict, Voiceprint, judge
from tfspk.scoring.calibration import Calibration

if TYPE_CHECKING:
    from tfspk.inference.extraction import Extractor


@dataclass
class Verifier:
    stored: StoredModel
    extractor: Extractor

    @cached_property
    def calibration(self) -> Calibration | None:
        """Looked up at first use, so a stale one is reported once, and only where it matters."""
        return usable_calibration(self.extractor, self.stored)

    def adopt(self, calibration: ModelCalibration) -> None:
        """Takes up a calibration that has just been fitted."""
        card = replace(self.extractor.card, calibration=calibration)
        self.extractor, self.calibration = replace(self.extractor, card=card), calibration.fitted

    def voiceprint(self, clip: Clip, sample_rate: int | None = None) -> Voiceprint:
        corpus = as_corpus(clip, sample_rate, self.extractor.card)
        embedded = self.extractor.extract(corpus, skip=False)
        return Voiceprint(embedded.vectors[0], float(embedded.seconds[0]))

    def compare(
        self, first: Voiceprint, second: Voiceprint, threshold: float | None = None
    ) -> Verdict:
        return judge([first], np.zeros(1, np.intp), second, self.calibration, threshold)[0]
