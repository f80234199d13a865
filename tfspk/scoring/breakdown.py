"""Error rates for parts of a trial list: by duration, or by a metadata value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.scoring.metrics import equal_error_rate
from tfspk.scoring.speakers import numbered
from tfspk.scoring.trials import Trials

_DURATION_BANDS = 5
_MOST_GROUPS = 30


@dataclass(frozen=True)
class Part:
    """Some of the trials. A rate is None where they lack the kind of trial that it needs.

    `miss` and `false_accept` are at the whole list's threshold, which a part's own EER hides.
    """

    name: str
    targets: int
    impostors: int
    eer: float | None
    miss: float | None
    false_accept: float | None


def by_duration(trials: Trials, seconds: NDArray) -> tuple[list[str], NDArray]:
    """Bands of about equal size by each trial's shorter side: names, and each trial's band."""
    shorter = np.minimum(seconds[trials.enrol], seconds[trials.test])
    cuts = np.unique(np.quantile(shorter, np.arange(1, _DURATION_BANDS) / _DURATION_BANDS).round(1))
    cuts = cuts[(cuts > shorter.min()) & (cuts <= shorter.max())]
    ends = [shorter.min(), *cuts, shorter.max()]
    names = [f"{ends[band]:.1f} to {ends[band + 1]:.1f} s" for band in range(len(cuts) + 1)]
    return names, np.searchsorted(cuts, shorter, side="right")


def by_group(trials: Trials, groups: NDArray) -> tuple[list[str], NDArray]:
    """Trials whose sides share a value, then the rest: names, and each trial's part."""
    values, numbers = sorted(set(groups)), numbered(groups)
    enrol, test = numbers[trials.enrol], numbers[trials.test]
    sizes = np.bincount(enrol[enrol == test], minlength=len(values))
    kept = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GROUPS])
    part_of = np.full(len(values), len(kept))
    part_of[kept] = np.arange(len(kept))
    names = [values[number] or "(blank)" for number in kept]
    parts = np.where(enrol == test, part_of[enrol], len(kept) + 1)
    return [*names, "(rarer values)", "(sides differ)"], parts


def measure_parts(
    names: Sequence[str], parts: NDArray, scores: NDArray, is_target: NDArray, threshold: float
) -> list[Part]:
    """The figures of each part that has trials."""
    measured = []
    for number, name in enumerate(names):
        rows = parts == number
        values, labels = scores[rows], is_target[rows]
        targets, impostors = values[labels], values[~labels]
        if len(values):
            eer = equal_error_rate(values, labels) if len(targets) and len(impostors) else None
            miss = float(np.mean(targets < threshold)) if len(targets) else None
            accept = float(np.mean(impostors >= threshold)) if len(impostors) else None
            measured.append(Part(name, len(targets), len(impostors), eer, miss, accept))
    return measured
