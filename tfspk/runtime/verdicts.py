"""From embeddings to decisions: are two clips one speaker, and who in a gallery is this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.calibration import Calibration, Lineup
from tfspk.scoring.speakers import Voices

UNKNOWN_SECONDS = 0.0  # Behind an embedding that was given bare.


class Voiceprint(NamedTuple):
    """A clip's raw embedding `[size]`, and the seconds of audio that it was made from."""

    vector: NDArray[np.float32]
    seconds: float = UNKNOWN_SECONDS


@dataclass(frozen=True)
class Verdict:
    """Attributes:
    score: A cosine, from -1 to 1. A calibrated model first subtracts its centring mean.
    log_likelihood_ratio: Natural log, for one speaker against two. None if uncalibrated.
    threshold: On the ratio, or for an uncalibrated model on the score. None if there is none.
    accepted: Whether the threshold was reached. None without one.
    """

    score: float
    log_likelihood_ratio: float | None
    threshold: float | None
    accepted: bool | None


@dataclass(frozen=True)
class Identification:
    """Attributes:
    speaker: The best candidate if accepted, otherwise None: unknown.
    candidates: The closest speakers, best first.
    """

    speaker: str | None
    candidates: dict[str, Verdict]


class Judge:
    """Decides, for one clip after another, which of some named speakers it is."""

    def __init__(
        self, names: Sequence[str], voices: Voices, calibration: Calibration | None
    ) -> None:
        self._names, self.calibration = names, calibration
        self._require_durations(voices.seconds)
        self._lineup = Lineup(voices, calibration)

    @classmethod
    def of_one(cls, known: Voiceprint, calibration: Calibration | None) -> "Judge":
        vectors, seconds = np.array([known.vector], np.float64), np.array([known.seconds])
        return cls([""], Voices.enrol(vectors, seconds, np.zeros(1, int), "scores"), calibration)

    def verify(self, test: Voiceprint, threshold: float | None = None) -> Verdict:
        """For the closest speaker."""
        return next(iter(self.identify(test, 1, threshold).candidates.values()))

    def identify(self, test: Voiceprint, top: int, threshold: float | None) -> Identification:
        if top < 1:
            raise UserError(f"`top` is {top}. Give 1 or more.")
        check_threshold(threshold, self.calibration is not None)
        self._require_durations(np.array(test.seconds))
        scores, ratios = self._lineup.compare(test.vector, test.seconds)
        strengths = scores if ratios is None else ratios
        if threshold is None and self.calibration is not None:
            threshold = self.calibration.threshold
        closest = np.sort(np.argpartition(-strengths, min(top, len(scores)) - 1)[:top])
        candidates = {
            self._names[each]: Verdict(
                float(scores[each]),
                None if ratios is None else float(ratios[each]),
                threshold,
                None if threshold is None else bool(strengths[each] >= threshold),
            )
            for each in closest[np.argsort(-strengths[closest], kind="stable")]
        }
        name, best = next(iter(candidates.items()))
        return Identification(name if best.accepted else None, candidates)

    def _require_durations(self, seconds: NDArray | None) -> None:
        is_needed = self.calibration is not None and self.calibration.needs_durations
        if is_needed and np.any(seconds == UNKNOWN_SECONDS):
            raise UserError(
                "The calibration uses each clip's duration, which a bare embedding lacks. Store "
                "what model.voiceprint(clip) returns, or give tfspk.Voiceprint(vector, seconds)."
            )


def check_threshold(threshold: float | None, is_calibrated: bool) -> None:
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"The threshold is {threshold}. Give a finite number.")
    if threshold is not None and not is_calibrated and abs(threshold) > 1:
        raise UserError(
            f"The threshold is {threshold:g}, but without a calibration it applies to the cosine. "
            "Give a number from -1 to 1, or calibrate the model."
        )
