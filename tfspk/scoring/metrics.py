"""Detection metrics, from one sort of the scores. Rates are fractions.

A trial is accepted when its score is at or above the threshold, so equal scores are never split.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfspk.base.errors import UserError


@dataclass(frozen=True)
class Costs:
    """The application that a detection cost stands for: a target prior and two error costs."""

    p_target: float = 0.01
    c_miss: float = 1
    c_fa: float = 1

    def __post_init__(self) -> None:
        if not 0 < self.p_target < 1:
            raise UserError(f"The target prior is {self.p_target}. Give one between 0 and 1.")
        if not (0 < self.c_miss < math.inf and 0 < self.c_fa < math.inf):
            raise UserError(f"The costs are {self.c_miss} and {self.c_fa}. Give positive ones.")

    @property
    def bayes_threshold(self) -> float:
        """The log-likelihood ratio above which accepting costs less than rejecting."""
        return math.log(self.c_fa * (1 - self.p_target) / (self.c_miss * self.p_target))

    def normalised(self, miss: ArrayLike, false_accept: ArrayLike) -> NDArray[np.float64]:
        """The cost of these rates over that of always giving the cheaper answer."""
        per_miss, per_accept = self.c_miss * self.p_target, self.c_fa * (1 - self.p_target)
        cost = per_miss * np.asarray(miss) + per_accept * np.asarray(false_accept)
        return cost / min(per_miss, per_accept)


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """Both error rates at each distinct score, rising, and last at infinity."""

    thresholds: NDArray[np.float64]
    miss: NDArray[np.float64]
    false_accept: NDArray[np.float64]

    @classmethod
    def of(cls, scores: ArrayLike, is_target: ArrayLike) -> "ErrorCurve":
        values, labels = checked(scores, is_target)
        distinct, counts = np.unique(values, return_counts=True)
        at = np.searchsorted(distinct, np.sort(values[labels]))
        targets = np.bincount(at, minlength=len(distinct))
        return cls.of_counts(distinct, targets, counts - targets)

    @classmethod
    def of_counts(cls, scores: NDArray, targets: NDArray, impostors: NDArray) -> "ErrorCurve":
        """From rising distinct scores and how many trials of each kind have each."""
        missed, rejected = (np.append(0, np.cumsum(counts)) for counts in (targets, impostors))
        accepted = rejected[-1] - rejected
        return cls(np.append(scores, np.inf), missed / missed[-1], accepted / rejected[-1])

    def equal_error_rate(self) -> float:
        """Where the straight line between neighbouring points has equal rates."""
        after = self._crossing()
        miss, accept = self.miss[after - 1 : after + 1], self.false_accept[after - 1 : after + 1]
        return float(np.interp(0, miss - accept, miss))

    def equal_error_threshold(self) -> float:
        return float(self.thresholds[min(self._crossing(), len(self.thresholds) - 2)])

    def min_dcf(self, costs: Costs) -> float:
        return float(costs.normalised(self.miss, self.false_accept).min())

    def rates_at(self, threshold: float) -> tuple[float, float]:
        """The miss and false-accept rates."""
        point = np.searchsorted(self.thresholds, threshold)
        return float(self.miss[point]), float(self.false_accept[point])

    def actual_dcf(self, costs: Costs) -> float:
        """The cost of trusting the scores as natural-log likelihood ratios."""
        return float(costs.normalised(*self.rates_at(costs.bayes_threshold)))

    def threshold_for(self, false_accept_rate: float) -> float:
        """A threshold just above the impostors that must be rejected to stay within this rate."""
        point = max(int(np.argmax(self.false_accept <= false_accept_rate)), 1)
        rejected, accepted = self.thresholds[point - 1 : point + 1]
        halfway = (rejected + accepted) / 2 if np.isfinite(accepted) else rejected
        return float(max(halfway, np.nextafter(rejected, np.inf)))

    def _crossing(self) -> int:
        return int(np.argmax(self.miss >= self.false_accept))


def equal_error_rate(scores: ArrayLike, is_target: ArrayLike) -> float:
    """The rate at which misses and false accepts are equal, from `[trials]` scores and labels."""
    return ErrorCurve.of(scores, is_target).equal_error_rate()


def min_dcf(
    scores: ArrayLike,
    is_target: ArrayLike,
    p_target: float = 0.01,
    c_miss: float = 1,
    c_fa: float = 1,
) -> float:
    """The normalised detection cost at the best threshold: 0 is perfect, 1 is useless."""
    return ErrorCurve.of(scores, is_target).min_dcf(Costs(p_target, c_miss, c_fa))


def cllr(ratios: ArrayLike, is_target: ArrayLike) -> float:
    """The cost in bits of natural-log likelihood ratios: 0 is perfect, 1 says nothing."""
    values, labels = checked(ratios, is_target)
    return float((surprise(values[labels]).mean() + surprise(-values[~labels]).mean()) / 2)


def surprise(log_odds: NDArray) -> NDArray[np.float64]:
    """Bits of surprise when something given these odds turns out true."""
    return np.logaddexp(0, -log_odds) / math.log(2)


def checked(
    scores: ArrayLike, is_target: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Scores and labels as arrays, once it is clear that error rates exist for them."""
    values, labels = np.asarray(scores, dtype=np.float64), np.asarray(is_target, dtype=bool)
    if values.ndim != 1 or values.shape != labels.shape:
        raise ValueError(f"Got scores of shape {values.shape} and labels of shape {labels.shape}.")
    if broken := np.count_nonzero(~np.isfinite(values)):
        raise UserError(f"{broken:,} scores are NaN or infinite. Check the embeddings.")
    targets = np.count_nonzero(labels)
    if targets in (0, len(labels)):
        raise UserError(
            f"There are {targets:,} target and {len(labels) - targets:,} impostor trials. "
            "Error rates need some of each."
        )
    return values, labels
