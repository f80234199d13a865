"""Confidence intervals from resampling speakers.

Trials that share a speaker are not independent, so resampling trials would give intervals that are
far too narrow. A draw of speakers weights a target trial by how often its speaker was drawn, and
an impostor trial by the product for its two speakers.
"""

import numpy as np
from numpy.typing import NDArray

from tfspk.scoring.metrics import Costs, ErrorCurve, surprise

FEWEST_SPEAKERS = 5
_MOST_THRESHOLDS = 4000


def default_resamples(trial_count: int) -> int:
    """1,000, falling to 100 for the lists of millions where each one costs the most."""
    return int(np.clip(100_000_000 // trial_count, 100, 1000))


def confidence_intervals(
    scores: NDArray[np.float64],
    is_target: NDArray[np.bool_],
    speakers: tuple[NDArray[np.int32], NDArray[np.int32]],
    costs: Costs,
    are_ratios: bool,
    resamples: int,
) -> dict[str, tuple[float, float]]:
    """The 95% percentile interval of each metric; the same for the same input.

    Args:
        speakers: `[trials]` speaker numbers from 0, for the enrolment and the test side.
        are_ratios: Whether to include `act_dcf` and `cllr`.
    """
    speaker_count = int(max(side.max() for side in speakers)) + 1
    edges = _thresholds(scores[is_target], costs)
    targets, impostors = (
        _TrialsOfAKind(scores[rows], sign, speakers[0][rows], speakers[1][rows], edges)
        for rows, sign in ((is_target, 1), (~is_target, -1))
    )
    random = np.random.default_rng(0)
    samples: dict[str, list[float]] = {}
    for _ in range(resamples):
        drawn = np.bincount(
            random.integers(speaker_count, size=speaker_count), minlength=speaker_count
        )
        (hits, target_bits), (others, impostor_bits) = targets.weigh(drawn), impostors.weigh(drawn)
        if not (hits.any() and others.any()):
            continue
        curve = ErrorCurve.of_counts(edges, hits, others)
        figures = {"eer": curve.equal_error_rate(), "min_dcf": curve.min_dcf(costs)}
        if are_ratios:
            figures["act_dcf"] = curve.actual_dcf(costs)
            figures["cllr"] = (target_bits / hits.sum() + impostor_bits / others.sum()) / 2
        for name, value in figures.items():
            samples.setdefault(name, []).append(value)
    return {
        name: (float(np.quantile(values, 0.025)), float(np.quantile(values, 0.975)))
        for name, values in samples.items()
    }


def _thresholds(target_scores: NDArray[np.float64], costs: Costs) -> NDArray[np.float64]:
    """The error curve turns only at target scores; of a long list, evenly spaced ranks will do."""
    turns = np.sort(target_scores)[:: -(-len(target_scores) // _MOST_THRESHOLDS)]
    fixed = [-np.inf, costs.bayes_threshold]
    return np.unique(np.concatenate([turns, np.nextafter(turns, np.inf), fixed]))


class _TrialsOfAKind:
    """The target (`sign` 1) or impostor (-1) trials, each placed between two thresholds."""

    def __init__(
        self, scores: NDArray, sign: int, enrol: NDArray, test: NDArray, edges: NDArray
    ) -> None:
        self._bins = np.searchsorted(edges, scores, side="right") - 1
        self._bin_count = len(edges)
        self._bits = surprise(sign * scores)
        self._enrol = enrol.astype(np.intp)
        # -1 finds the 1 that `weigh` appends: one speaker on both sides is counted once.
        self._test = np.where(test == enrol, -1, test).astype(np.intp)

    def weigh(self, drawn: NDArray) -> tuple[NDArray, float]:
        """The weight in each bin, and the weighted sum of the trials' surprise."""
        times = np.append(drawn, 1.0)
        weights = times[self._enrol] * times[self._test]
        bits = float(np.einsum("i,i->", weights, self._bits))
        return np.bincount(self._bins, weights, self._bin_count), bits
