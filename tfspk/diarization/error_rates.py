"""The diarization error rate and the Jaccard error rate, as pyannote.metrics computes them."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.base.system import require_full_install
from tfspk.diarization.rttm import read_rttm, read_uem
from tfspk.diarization.turns import Turn

log = logging.getLogger(__name__)

Spans = Sequence[tuple[float, float]]
Turns = str | PathLike[str] | Mapping[str, Sequence[Turn]]


class Errors(NamedTuple):
    """Seconds, counted once for each speaker; then the sum of the speakers' Jaccard errors."""

    speech: float
    missed: float
    false_alarm: float
    confused: float
    jaccard: float
    speakers: int

    def rates(self) -> dict[str, float | None]:
        """Fractions. None where the reference has no speech."""
        parts = {"missed": self.missed, "false_alarm": self.false_alarm, "confusion": self.confused}
        parts = {"der": sum(parts.values())} | parts
        rates = {name: part / self.speech if self.speech else None for name, part in parts.items()}
        return rates | {"jer": self.jaccard / self.speakers if self.speakers else None}


@dataclass(frozen=True)
class TurnEvaluation:
    """Each recording's errors. Overall, their seconds are added, not their rates."""

    recordings: dict[str, Errors]
    collar: float

    @property
    def total(self) -> Errors:
        return Errors(*map(sum, zip(*self.recordings.values(), strict=True)))

    @property
    def der(self) -> float | None:
        return self.total.rates()["der"]

    def summary(self) -> dict[str, Any]:
        """Every figure, ready for JSON. Rates are fractions."""
        return self.total.rates() | {
            "collar": self.collar,
            "overlap": "scored",
            "speech_seconds": self.total.speech,
            "recordings": {name: each.rates() for name, each in self.recordings.items()},
        }

    def describe(self) -> str:
        """The result for a terminal."""
        rates = {name: f"{rate or 0:.2%}" for name, rate in self.total.rates().items()}
        collar = f"a collar of {self.collar:g} s on each side" if self.collar else "no collar"
        return (
            f"{len(self.recordings):,} recording(s) with {self.total.speech:,.1f} s of speech, "
            f"{collar}, overlap scored.\n"
            f"  DER {rates['der']}: {rates['missed']} missed, {rates['false_alarm']} false alarm, "
            f"{rates['confusion']} confusion\n  JER {rates['jer']} (never with a collar)"
        )


def score_turns(
    system: Turns, reference: Turns, *, uem: str | PathLike[str] | None = None, collar: float = 0
) -> TurnEvaluation:
    """Measures turns against the true ones, as `tfspk-score` does with RTTM files.

    Args:
        system, reference: An RTTM file, a folder of them, or each recording's turns by its name.
        uem: A UEM file or folder of the regions to score. By default, everything is.
        collar: Seconds that are left out on each side of a true turn's start and end.
    """
    if not 0 <= collar < math.inf:
        raise UserError(f"`collar` is {collar}. Give 0 or more seconds.")
    require_full_install("Scoring turns", "scipy")
    found, true = (
        each if isinstance(each, Mapping) else read_rttm(Path(each).expanduser())
        for each in (system, reference)
    )
    regions = None if uem is None else read_uem(Path(uem).expanduser())
    if found and true and found.keys().isdisjoint(true):
        raise UserError(
            f"The system's turns are of {some_of(list(found))} and the reference's of "
            f"{some_of(list(true))}. Give each recording one name, in the second field."
        )
    names = [name for name in sorted({*true, *found}) if name in (regions or true)]
    if left_out := sorted({*true, *found} - {*names}):
        lacking = "The reference" if regions is None else "`uem`"
        log.warning("%s lacks %s, so those turns are not scored.", lacking, some_of(left_out))
    if unheard := [name for name in names if name not in found]:
        log.warning("The system has no turns for %s: all of it is missed.", some_of(unheard))
    errors = {
        name: errors_of(found.get(name, ()), true.get(name, ()), regions and regions[name], collar)  # type: ignore[arg-type]
        for name in names
    }
    if not any(each.speech for each in errors.values()):
        raise UserError("The reference has no speech to score. Check it, `uem` and `collar`.")
    return TurnEvaluation(errors, collar)


def errors_of(
    system: Sequence[Turn], reference: Sequence[Turn], regions: Spans | None, collar: float = 0
) -> Errors:
    """For one recording. Time is cut at every boundary, so nothing is rounded to frames."""
    reference = [each for each in reference if each.end > each.start]
    collars = [(time - collar, time + collar) for each in reference for time in each[:2]]
    spans = [*(each[:2] for each in (*system, *reference)), *collars, *(regions or ())]
    edges = np.unique([0.0, *(time for each in spans for time in each)])
    seconds = np.diff(edges) * (_covered(regions, edges) if regions else 1)
    found, true = _speaking(system, edges), _speaking(reference, edges)

    shared, rows, columns = _paired(true, found, seconds)
    own, theirs = true @ seconds, found @ seconds
    jaccard = shared / np.maximum(own[rows] + theirs[columns] - shared, 1e-12)
    speakers = int(np.count_nonzero(own))

    seconds = seconds * ~_covered(collars, edges)
    talking, heard = true.sum(axis=0), found.sum(axis=0)
    both = np.minimum(talking, heard) @ seconds
    return Errors(
        speech=float(talking @ seconds),
        missed=float(np.maximum(talking - heard, 0) @ seconds),
        false_alarm=float(np.maximum(heard - talking, 0) @ seconds),
        confused=max(0.0, float(both - _paired(true, found, seconds)[0].sum())),
        jaccard=float(speakers - jaccard.sum()),
        speakers=speakers,
    )


def _paired(true: NDArray, found: NDArray, seconds: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Speakers one to one, for the most time in common: that time, and each side's numbers."""
    from scipy.optimize import linear_sum_assignment  # Late: a server's install lacks it.

    shared = (true * seconds) @ found.T
    rows, columns = linear_sum_assignment(-shared)
    return shared[rows, columns], rows, columns


def _speaking(turns: Sequence[Turn], edges: NDArray) -> NDArray[np.bool_]:
    """`[speakers, stretches between edges]`."""
    spans: dict[str, list[tuple[float, float]]] = {}
    for start, end, speaker in turns:
        spans.setdefault(speaker, []).append((start, end))
    rows = [_covered(spans[speaker], edges) for speaker in sorted(spans)]
    return np.array(rows, bool).reshape(len(rows), len(edges) - 1)


def _covered(spans: Spans, edges: NDArray) -> NDArray[np.bool_]:
    starts, ends = np.searchsorted(edges, np.reshape(spans, (-1, 2))).T
    changes = np.bincount(starts, minlength=len(edges)) - np.bincount(ends, minlength=len(edges))
    return np.cumsum(changes)[:-1] > 0
