"""From embeddings to decisions: are two clips one speaker, and who in a gallery is this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.speakers import EnrolBy, Voices
from tfspk.verification.calibration.calibration import Calibration, Lineup

UNKNOWN_SECONDS = 0.0  # Behind an embedding that was given bare.

_REASON = (
    "The two clips share a line, room, noise or distortion that makes any voices alike, beyond "
    "what the calibration can allow for. Record again in a quiet place or over a better line, or "
    "calibrate on recordings like these."
)


class Voiceprint(NamedTuple):
    """All that a decision needs of a clip.

    Attributes:
        vector: The raw embedding `[size]`.
        seconds: Of the audio that it was made from.
        speech: How many of those hold speech, if that was measured.
        profile: How the clip was recorded. Without one, a shared channel goes unnoticed.

    By wrapping an embedding in one yourself, you vouch that it is one person's speech.
    """

    vector: NDArray[np.float32]
    seconds: float = UNKNOWN_SECONDS
    speech: float | None = None
    profile: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Verdict:
    """Attributes:
    score: A cosine, from -1 to 1. A calibrated model first subtracts its centring mean.
    log_likelihood_ratio: Natural log, for one speaker against two. None if uncalibrated.
    threshold: On the ratio, or for an uncalibrated model on the score. None if there is none.
    accepted: Whether the threshold was reached. None without one.
    reason: If the pair cannot be judged, why, and what to do. It is then not accepted.
    """

    score: float
    log_likelihood_ratio: float | None
    threshold: float | None
    accepted: bool | None
    reason: str | None = None

    def __bool__(self) -> bool:
        """True only if accepted, so that `if model.verify(a, b):` is safe."""
        if self.accepted is None:
            raise UserError(
                "There is no decision, since the model is not calibrated. Calibrate it, give a "
                "cosine as `threshold`, or read the `score`."
            )
        return self.accepted

    @property
    def strength(self) -> float:
        """What the threshold applies to."""
        return self.score if self.log_likelihood_ratio is None else self.log_likelihood_ratio


@dataclass(frozen=True)
class Identification:
    """Attributes:
    speaker: The best candidate if accepted, otherwise None: unknown.
    candidates: The closest speakers, best first.
    reason: That of the best candidate, if they could not be judged.
    """

    speaker: str | None
    candidates: dict[str, Verdict]
    reason: str | None = None

    def __bool__(self) -> bool:
        """True only if somebody was recognised. Like a verdict, it is an error with no decision."""
        return bool(next(iter(self.candidates.values())))


class Roll(NamedTuple):
    """Enrolled clips as columns. `owners` index `names`."""

    names: list[str]
    owners: NDArray[np.intp]
    vectors: NDArray
    seconds: NDArray[np.float64]
    profiles: Sequence[NDArray[np.float32] | None]


class Judge:
    """Decides, for one clip after another, which of some named speakers it is."""

    def __init__(
        self, roll: Roll, calibration: Calibration | None, enrol_by: EnrolBy = "scores"
    ) -> None:
        self._names, self.calibration = roll.names, calibration
        bearings = self._bearings(roll.profiles)
        voices = Voices.enrol(roll.vectors, roll.seconds, roll.owners, enrol_by, bearings)
        self._require_durations(voices.seconds)
        self._lineup = Lineup(voices, calibration)

    @classmethod
    def of_one(cls, known: Voiceprint, calibration: Calibration | None) -> "Judge":
        vectors, seconds = np.array([known.vector], np.float64), np.array([known.seconds])
        return cls(Roll([""], np.zeros(1, np.intp), vectors, seconds, [known.profile]), calibration)

    def verify(self, test: Voiceprint, threshold: float | None = None) -> Verdict:
        """For the closest speaker."""
        return next(iter(self.identify(test, 1, threshold).candidates.values()))

    def identify(self, test: Voiceprint, top: int, threshold: float | None) -> Identification:
        if top < 1:
            raise UserError(f"`top` is {top}. Give 1 or more.")
        check_threshold(threshold, self.calibration is not None)
        self._require_durations(np.array(test.seconds))
        bearings = self._bearings([test.profile])
        scores, ratios, margins = self._lineup.compare(test.vector, test.seconds, bearings)
        strengths = scores if ratios is None else ratios
        declined = np.zeros(len(scores), bool)
        if self.calibration is not None:
            usual = self.calibration.threshold_among(len(self._names))
            threshold = usual if threshold is None else threshold
            declined = self.calibration.declines(strengths, margins, threshold)
        closest = np.sort(np.argpartition(-strengths, min(top, len(scores)) - 1)[:top])
        candidates = {
            self._names[each]: Verdict(
                float(scores[each]),
                None if ratios is None else float(ratios[each]),
                threshold,
                None
                if threshold is None
                else bool(strengths[each] >= threshold and not declined[each]),
                _REASON if declined[each] else None,
            )
            for each in closest[np.argsort(-strengths[closest], kind="stable")]
        }
        name, best = next(iter(candidates.items()))
        return Identification(name if best.accepted else None, candidates, best.reason)

    def _bearings(self, profiles: Sequence[NDArray | None]) -> NDArray | None:
        cohort = None if self.calibration is None else self.calibration.cohort
        return None if cohort is None else cohort.bearings(profiles)

    def _require_durations(self, seconds: NDArray | None) -> None:
        is_needed = self.calibration is not None and self.calibration.needs_durations
        if is_needed and np.any(seconds == UNKNOWN_SECONDS):
            raise UserError(
                "The calibration uses each clip's duration, which this voiceprint lacks. Store "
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
