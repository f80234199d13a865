"""An embedder with the calibration that applies to it."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tfspk.artifacts.calibration import ModelCalibration
from tfspk.artifacts.stored import StoredModel
from tfspk.runtime.clips import Clip, as_corpus
from tfspk.runtime.verdicts import Verdict, Voiceprint, judge
from tfspk.scoring.calibration import Calibration

if TYPE_CHECKING:
    from tfspk.runtime.embedder import Embedder


log = logging.getLogger(__name__)


@dataclass
class Verifier:
    stored: StoredModel
    embedder: Embedder

    @cached_property
    def calibration(self) -> Calibration | None:
        """Looked up at first use, so a stale one is reported once, and only where it matters."""
        return usable_calibration(self.embedder, self.stored)

    def adopt(self, calibration: ModelCalibration) -> None:
        """Takes up a calibration that has just been fitted."""
        card = replace(self.embedder.card, calibration=calibration)
        self.embedder, self.calibration = replace(self.embedder, card=card), calibration.fitted

    def voiceprint(self, clip: Clip, sample_rate: int | None = None) -> Voiceprint:
        corpus = as_corpus(clip, sample_rate, self.embedder.card)
        embedded = self.embedder.extract(corpus, skip=False)
        return Voiceprint(embedded.vectors[0], float(embedded.seconds[0]))

    def compare(
        self, first: Voiceprint, second: Voiceprint, threshold: float | None = None
    ) -> Verdict:
        return judge([first], np.zeros(1, np.intp), second, self.calibration, threshold)[0]


def usable_calibration(embedder: Embedder, stored: StoredModel) -> Calibration | None:
    """The stored calibration if it was fitted on these very embeddings. Otherwise it warns."""
    calibration = embedder.card.calibration
    if calibration is None:
        return None
    if not embedder.card.is_calibrated:
        log.warning(
            "The calibration in %s is not used: it was fitted on other weights or at another "
            "node (model %s; this is %s). Choose the --checkpoint and --node that it was "
            "fitted with, or calibrate again.",
            *(stored.location, calibration.fingerprint, embedder.card.fingerprint),
        )
        return None
    if calibration.vad != embedder.vad:
        fitted_with = "--vad" if calibration.vad else "--no-vad"
        log.warning(
            "The model was calibrated with %s. Otherwise its ratios may be off.", fitted_with
        )
    return calibration.fitted
