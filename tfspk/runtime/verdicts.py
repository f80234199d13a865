"""From embeddings to decisions: are two clips one speaker, and who in a gallery is this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.backend import unit_length
from tfspk.scoring.calibration import Calibration


class Voiceprint(NamedTuple):
    """A clip's raw embedding `[size]`, and the seconds of audio that it was made from."""

    vector: NDArray[np.float32]
    seconds: float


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


def judge(
    enrolled: Sequence[Voiceprint],
    owners: NDArray[np.intp],
    test: Voiceprint,
    calibration: Calibration | None,
    threshold: float | None = None,
) -> list[Verdict]:
    """A verdict for each owner, numbered from 0, from the mean over their clips' scores.

    Averaging the embeddings instead would stretch impostors' scores too, and the threshold,
    which was fitted on pairs of clips, would let more of them in.
    """
    check_threshold(threshold, calibration is not None)
    vectors = np.array([each.vector for each in enrolled], np.float64)

    def means(values: NDArray) -> list[float]:
        return (np.bincount(owners, values) / np.bincount(owners)).tolist()

    if calibration is None:
        scores = means(unit_length(vectors) @ unit_length(test.vector[np.newaxis])[0])
        return [
            Verdict(score, None, threshold, None if threshold is None else score >= threshold)
            for score in scores
        ]
    seconds = np.array([each.seconds for each in enrolled]), test.seconds
    limit = calibration.threshold if threshold is None else threshold
    compared = map(means, calibration.compare(vectors, test.vector, seconds))
    return [
        Verdict(score, ratio, limit, ratio >= limit) for score, ratio in zip(*compared, strict=True)
    ]


def check_threshold(threshold: float | None, is_calibrated: bool) -> None:
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"The threshold is {threshold}. Give a finite number.")
    if threshold is not None and not is_calibrated and abs(threshold) > 1:
        raise UserError(
            f"The threshold is {threshold:g}, but without a calibration it applies to the cosine. "
            "Give a number from -1 to 1, or calibrate the model."
        )


def best_of(names: Sequence[str], verdicts: Sequence[Verdict], top: int) -> Identification:
    def strength(candidate: tuple[str, Verdict]) -> float:
        ratio = candidate[1].log_likelihood_ratio
        return candidate[1].score if ratio is None else ratio

    if top < 1:
        raise UserError(f"top is {top}. Give 1 or more.")
    ranked = sorted(zip(names, verdicts, strict=True), key=strength, reverse=True)[:top]
    name, best = ranked[0]
    return Identification(name if best.accepted else None, dict(ranked))
