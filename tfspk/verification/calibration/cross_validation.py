"""Fits a cohort's regressions by cross-validation, with speakers and channels held out."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.verification.calibration.cohort import (
    DISTANCES,
    INPUTS,
    Cohort,
    CohortClips,
    Compensation,
)

_UPPER_EXPECTILE, _RIDGE, _LEAST_SPREAD = 0.99, 1e-3, 0.6
_SPEAKER_FOLDS, _HELD_OUT_CHANNELS = 7, 0.3
_MOST_REAL_CLIPS_TRIED = 150  # In each round of cross-validation.
_PAIRS_AT_ONCE = 10_000


class HeldOutScores(NamedTuple):
    """Normalised scores from cross-validation, in which both speakers are strangers to the cohort.

    Attributes:
        impostors, targets: Of pairs of the cohort's own clips.
        pairs: Of the pairs that were asked for.
    """

    impostors: NDArray
    targets: NDArray
    pairs: NDArray


def fit_cohort(
    clips: CohortClips, others: CohortClips, pairs: NDArray[np.integer]
) -> tuple[Cohort, HeldOutScores]:
    """Fits a cohort, and scores `[2, count]` pairs of rows of `others` as strangers to it.

    `others` number their speakers as `clips` do. The regressions must learn from clips that the
    compensation has not seen, so each round holds out two folds of speakers and some channels.
    """
    clips, random = clips.as_stored(), np.random.default_rng(0)
    folds = min(_SPEAKER_FOLDS, len(np.unique(clips.speakers)))
    fold_of = np.arange(max(clips.speakers.max(), others.speakers.max()) + 1) % folds
    members = np.unique(clips.speakers)
    fold_of[random.permutation(members)] = np.arange(len(members)) % folds
    is_real, is_scored = clips.channels < 0, np.zeros(pairs.shape[1], bool)
    of_pairs = np.zeros(pairs.shape[1]), np.zeros((pairs.shape[1], INPUTS), np.float32)
    impostors, targets, distances = list[Any](), list[Any](), []
    for held_out in itertools.combinations(range(folds), 2):
        is_stranger = np.isin(fold_of[clips.speakers], held_out)
        is_held_out = (random.random(clips.channels.max() + 2) < _HELD_OUT_CHANNELS)[
            np.maximum(clips.channels, -1)
        ] & ~is_real
        fitted = Compensation.fit(clips.select(~is_stranger & ~is_held_out))
        real = random.permutation(np.flatnonzero(is_stranger & is_real))[:_MOST_REAL_CLIPS_TRIED]
        tried = clips.select(np.concatenate([real, np.flatnonzero(is_stranger & is_held_out)]))
        described = fitted.describe(tried.vectors, tried.seconds)
        distances.append(described[: len(real), DISTANCES])
        for found, chosen in zip((impostors, targets), _pairs_among(tried, random), strict=True):
            found.append(fitted.compare(*described[chosen]))

        this_round = np.flatnonzero(
            np.isin(fold_of[others.speakers], held_out)[pairs].all(0) & ~is_scored
        )
        rows, places = np.unique(pairs[:, this_round], return_inverse=True)
        if len(this_round):
            described = fitted.describe(others.vectors[rows], others.seconds[rows])
        for first in range(0, len(this_round), _PAIRS_AT_ONCE):
            part = slice(first, first + _PAIRS_AT_ONCE)
            sides = described[places.reshape(2, -1)[:, part]]
            of_pairs[0][this_round[part]], of_pairs[1][this_round[part]] = fitted.compare(*sides)
        is_scored[this_round] = True

    compared = [
        tuple(map(np.concatenate, zip(*kind, strict=True))) for kind in (impostors, targets)
    ]
    cosines, inputs = compared[0]
    mean = _regression(inputs, cosines, 0.5)
    spread = _regression(inputs, cosines - inputs @ mean, _UPPER_EXPECTILE)
    usual = np.concatenate(distances)
    cohort = Cohort(
        Compensation.fit(clips),
        np.array([mean, spread]),
        np.array([max(_LEAST_SPREAD * np.mean(inputs @ spread), 1e-9)]),
        np.array([np.median(usual, axis=0), usual.std(axis=0) + 1e-6]),
    )
    return cohort, HeldOutScores(*(cohort.standardised(*part) for part in (*compared, of_pairs)))


def _pairs_among(clips: CohortClips, random: np.random.Generator) -> tuple[NDArray, NDArray]:
    """`[2, count]` impostor pairs, most of them within a channel, and target pairs across two."""
    pairs: NDArray = np.array(np.triu_indices(len(clips.speakers), 1))
    is_target, is_shared = np.equal(*clips.speakers[pairs]), np.equal(*clips.channels[pairs])
    simulated_sides = (clips.channels >= 0)[pairs].sum(axis=0)
    count = max(100, int(np.sum(~is_target & is_shared & (simulated_sides == 2))))

    def some(is_eligible: NDArray, share: float) -> NDArray:
        return pairs[:, random.permutation(np.flatnonzero(is_eligible))[: round(share * count)]]

    impostors = [
        some(~is_target & is_shared & (simulated_sides == 2), 1),
        some(~is_target & is_shared & (simulated_sides == 0), 0.3),
        some(~is_target & (simulated_sides == 1), 0.4),
        some(~is_target & ~is_shared & (simulated_sides == 2), 0.2),
    ]
    return np.hstack(impostors), some(is_target & ~is_shared, 0.5)


def _regression(inputs: NDArray, values: NDArray, expectile: float) -> NDArray[np.float64]:
    """Ridge regression in which values above the line weigh `expectile`. The last input is 1."""
    inputs = inputs.astype(np.float64)
    penalty, weights = _RIDGE * np.diag(inputs.var(axis=0) + 1e-9), np.ones(len(values))
    for _ in range(8):
        weighted = inputs.T * (weights / weights.sum())
        line = np.linalg.solve(weighted @ inputs + penalty, weighted @ values)
        weights = np.where(values > inputs @ line, expectile, 1 - expectile)
    return line
