"""From voiceprints to decisions: are two clips of one speaker, and who in a gallery is this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.speakers import EnrolBy, SpeakerRows
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.voiceprint import UNKNOWN_SECONDS, Voiceprint

_REASON = (
    "The two clips share a line, room, noise or distortion that makes any voices alike, beyond "
    "what the calibration can allow for. Record again in a quiet place or over a better line, or "
    "calibrate on recordings like these."
)


@dataclass(frozen=True)
class Verdict:
    """Whether two clips are of one speaker. It is true only if they are accepted.

    Attributes:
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
        if self.accepted is None:
            raise UserError(
                "There is no decision, since the model is not calibrated.",
                "Calibrate it, give a cosine as `threshold`, or read the `score`.",
                code="not_calibrated",
            )
        return self.accepted

    @property
    def strength(self) -> float:
        """What the threshold applies to."""
        return self.score if self.log_likelihood_ratio is None else self.log_likelihood_ratio


@dataclass(frozen=True)
class Identification:
    """Who in a gallery speaks in a clip. It is true only if somebody was recognised.

    Attributes:
        speaker: The best candidate if accepted, and otherwise None.
        candidates: The closest speakers, best first.
        reason: That of the best candidate, if they could not be judged.
    """

    speaker: str | None
    candidates: dict[str, Verdict]
    reason: str | None = None

    def __bool__(self) -> bool:
        return bool(next(iter(self.candidates.values())))


class EnrolledClips(NamedTuple):
    """A gallery's clips as columns. `owners[i]` is the place of clip i's speaker in `names`."""

    names: list[str]
    owners: NDArray[np.intp]
    vectors: NDArray
    seconds: NDArray[np.float64]
    profiles: Sequence[NDArray[np.float32] | None]


def verify_pair(
    first: Voiceprint, second: Voiceprint, calibration: Calibration | None, threshold: float | None
) -> Verdict:
    check_threshold(threshold, calibration is not None)
    score = centred_cosine(first.vector, second.vector, calibration)
    if calibration is None:
        return _verdict(score, None, threshold, False)
    _require_durations(calibration, np.array([first.seconds, second.seconds]))
    _, ratio = calibration.compare(first.vector, second.vector, (first.seconds, second.seconds))
    margin = calibration.margins(*(calibration.bearings([x.profile]) for x in (first, second)))
    threshold = calibration.threshold if threshold is None else threshold
    declined = calibration.declines(np.atleast_1d(ratio), np.atleast_1d(margin), threshold)
    return _verdict(score, float(ratio), threshold, bool(declined[0]))


class SpeakerMatcher:
    """Enrolled speakers, prepared once to be compared with one clip after another."""

    def __init__(
        self, clips: EnrolledClips, calibration: Calibration | None, enrol_by: EnrolBy = "scores"
    ) -> None:
        self._names, self._calibration = clips.names, calibration
        bearings = None if calibration is None else calibration.bearings(clips.profiles)
        self._rows = SpeakerRows.enrol(
            clips.vectors, clips.seconds, clips.owners, enrol_by, bearings
        )
        self._unit = _centred_units(self._rows.vectors, calibration)
        if calibration is not None:
            _require_durations(calibration, self._rows.seconds)
            self._measures = calibration.measures_of(self._rows.vectors, self._rows.seconds)

    def identify(self, test: Voiceprint, top: int, threshold: float | None) -> Identification:
        if top < 1:
            raise UserError(f"`top` is {top}.", "Give 1 or more.")
        calibration, owners = self._calibration, self._rows.owners
        check_threshold(threshold, calibration is not None)

        def by_speaker(values: NDArray) -> NDArray[np.float64]:
            return np.bincount(owners, values) / np.bincount(owners)

        cosines = np.clip(self._unit @ _centred_units(test.vector, calibration), -1, 1)
        scores = strengths = by_speaker(cosines)
        declined = np.zeros(len(scores), bool)
        if calibration is not None:
            _require_durations(calibration, np.array(test.seconds))
            own = calibration.measures_of(test.vector[np.newaxis], np.array([test.seconds]))
            sides = {name: (known, own[name]) for name, known in self._measures.items()}
            strengths = by_speaker(calibration.ratios(cosines, sides))
            margins = calibration.margins(self._rows.bearings, calibration.bearings([test.profile]))
            if threshold is None:
                threshold = calibration.threshold_among(len(self._names))
            margins = by_speaker(np.zeros(len(owners)) + margins)
            declined = calibration.declines(strengths, margins, threshold)
        closest = np.sort(np.argpartition(-strengths, min(top, len(scores)) - 1)[:top])
        candidates = {
            self._names[person]: _verdict(
                float(scores[person]),
                None if calibration is None else float(strengths[person]),
                threshold,
                bool(declined[person]),
            )
            for person in closest[np.argsort(-strengths[closest], kind="stable")]
        }
        name, best = next(iter(candidates.items()))
        return Identification(name if best.accepted else None, candidates, best.reason)


def centred_cosine(first: NDArray, second: NDArray, calibration: Calibration | None) -> float:
    """The cosine of two raw embeddings, after subtracting the calibration's mean if it has one."""
    units = _centred_units(np.array([first, second], np.float64), calibration)
    return float(np.clip(units[0] @ units[1], -1, 1))


def check_threshold(threshold: float | None, is_calibrated: bool) -> None:
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"The threshold is {threshold}.", "Give a finite number.")
    if threshold is not None and not is_calibrated and abs(threshold) > 1:
        raise UserError(
            f"The threshold is {threshold:g}, but without a calibration it applies to the cosine.",
            "Give a number from -1 to 1, or calibrate the model.",
        )


def _centred_units(vectors: NDArray, calibration: Calibration | None) -> NDArray:
    if calibration is not None and calibration.mean is not None:
        vectors = vectors - np.array(calibration.mean, vectors.dtype)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def _verdict(score: float, ratio: float | None, threshold: float | None, declined: bool) -> Verdict:
    strength = score if ratio is None else ratio
    accepted = None if threshold is None else strength >= threshold and not declined
    return Verdict(score, ratio, threshold, accepted, _REASON if declined else None)


def _require_durations(calibration: Calibration, seconds: NDArray | None) -> None:
    if calibration.needs_durations and np.any(seconds == UNKNOWN_SECONDS):
        raise UserError(
            "The calibration uses each clip's duration, which this voiceprint lacks.",
            "Store what model.voiceprint(clip) returns, or give tfspk.Voiceprint(vector, seconds).",
        )
