"""The diarization error rate and the Jaccard error rate, as pyannote.metrics computes them."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.base.arguments import File
from tfspk.base.errors import UserError, some_of
from tfspk.base.system import require_full_install
from tfspk.diarization.formats.rttm import Regions, read_reference, read_rttm, read_uem
from tfspk.diarization.turns import Turn

log = logging.getLogger(__name__)

_MOST_PAIRS = 4_000_000  # Matching the true speakers to those found needs a table of all pairs.

Spans = Sequence[tuple[float, float]]
Turns = File | Mapping[str, Sequence[Turn]]


class Errors(NamedTuple):
    """The first four are seconds. `jaccard` is the sum of the errors of the true `speakers`."""

    speech: float
    missed: float
    false_alarm: float
    confused: float
    jaccard: float
    speakers: int

    def rates(self) -> dict[str, float | None]:
        """The rates as fractions, or None where the reference has no speech."""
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
            "recordings": {name: own.rates() for name, own in self.recordings.items()},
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
    system: Turns, reference: Turns, *, uem: File | None = None, collar: float = 0
) -> TurnEvaluation:
    """Measures turns against the true ones, as `tfspk-score` does with RTTM files.

    Args:
        system, reference: An RTTM file, a folder of them, or each recording's turns by its name.
        uem: A UEM file or folder of the regions to score. By default, everything is, but for
            the reference's NOSCORE lines.
        collar: Seconds that are left out on each side of a true turn's start and end.
    """
    if not 0 <= collar < math.inf:
        cause = f"`collar` is {collar}."
        raise UserError(cause, "Give 0 or more seconds.", code="invalid_argument")
    require_full_install("Scoring turns", "scipy")
    found = system if isinstance(system, Mapping) else read_rttm(Path(system).expanduser())
    if isinstance(reference, Mapping):
        true, unscored = reference, Regions()
    else:
        true, unscored = read_reference(Path(reference).expanduser())
    known = {*true, *found}
    regions = None if uem is None else read_uem(Path(uem).expanduser(), known)
    for title, named in {"The system's turns": found, "The regions in `uem`": regions}.items():
        if named and true and named.keys().isdisjoint(true):
            raise UserError(
                f"{title} are of {some_of(list(named))} and the reference's turns of "
                f"{some_of(list(true))}.",
                "Give each recording one name.",
            )
    names = sorted(known & (regions or true).keys())
    if left_out := sorted(known - {*names}):
        lacking = "The reference" if regions is None else "`uem`"
        log.warning("%s lacks %s, so those turns are not scored.", lacking, some_of(left_out))
    if missed := [name for name in names if name not in found]:
        log.warning("The system has no turns for %s: all of it is missed.", some_of(missed))
    errors = {}
    for name in names:
        sides = found.get(name, ()), true.get(name, ())
        detected, actual = (len({turn.speaker for turn in side}) for side in sides)
        if detected * actual > _MOST_PAIRS:
            raise UserError(
                f"{name} has {detected:,} speakers in the system's turns and {actual:,} in the "
                f"reference, and the limit is {_MOST_PAIRS:,} pairs of them.",
                "Check that the eighth field names the speaker, not the turn.",
                code="limit_exceeded",
            )
        scored = regions[name] if regions else ()
        errors[name] = _errors_of(*sides, scored, unscored.get(name, ()), collar)
    if not any(recording.speech for recording in errors.values()):
        cause = "The reference has no speech to score."
        raise UserError(cause, "Check it, `uem` and `collar`.", code="not_enough_data")
    return TurnEvaluation(errors, collar)


def _errors_of(
    system: Sequence[Turn], reference: Sequence[Turn], regions: Spans, ignore: Spans, collar: float
) -> Errors:
    """One recording's errors.

    Time is cut into stretches at every start and end (the `edges`), so that nothing is rounded.
    `seconds` has the length of each stretch, or 0 if it is not scored.
    """
    reference = [turn for turn in reference if turn.end > turn.start]
    collars = [(time - collar, time + collar) for turn in reference for time in turn[:2]]
    spans = [*(turn[:2] for turn in (*system, *reference)), *collars, *regions, *ignore]
    edges = np.unique([0.0, *(time for span in spans for time in span)])
    seconds = np.diff(edges) * ~_covered(ignore, edges)
    if regions:
        seconds *= _covered(regions, edges)
    found, true = _Speech(system, edges), _Speech(reference, edges)

    shared, rows, columns = _paired(true, found, seconds)
    own, theirs = true.totals(seconds), found.totals(seconds)
    jaccard = shared / np.maximum(own[rows] + theirs[columns] - shared, 1e-12)
    speakers = int(np.count_nonzero(own))

    seconds = seconds * ~_covered(collars, edges)
    talking, detected = _depth(true.spans, len(edges)), _depth(found.spans, len(edges))
    both = np.minimum(talking, detected) @ seconds
    return Errors(
        speech=float(talking @ seconds),
        missed=float(np.maximum(talking - detected, 0) @ seconds),
        false_alarm=float(np.maximum(detected - talking, 0) @ seconds),
        confused=max(0.0, round(float(both - _paired(true, found, seconds)[0].sum()), 7)),
        jaccard=float(speakers - jaccard.sum()),
        speakers=speakers,
    )


class _Speech:
    """The turns of the system or the reference: `spans` `[turns, 2]` are indices of edges.

    A speaker's turns that overlap are merged, so that no second counts twice.
    """

    def __init__(self, turns: Sequence[Turn], edges: NDArray) -> None:
        numbers = {name: n for n, name in enumerate(sorted({turn.speaker for turn in turns}))}
        spoken = [(numbers[speaker], start, end) for start, end, speaker in turns if end > start]
        merged: list[list[float]] = []
        for speaker, start, end in sorted(spoken):
            if merged and merged[-1][0] == speaker and start <= merged[-1][2]:
                merged[-1][2] = max(merged[-1][2], end)
            else:
                merged.append([speaker, start, end])
        table = np.reshape(merged, (-1, 3))
        self.count, self.speakers = len(numbers), table[:, 0].astype(int)
        self.spans = edges.searchsorted(table[:, 1:])

    def totals(self, seconds: NDArray) -> NDArray:
        """For each speaker, the sum of `seconds` `[stretches]` over their turns."""
        elapsed = np.append(0, seconds.cumsum())
        return np.bincount(self.speakers, np.diff(elapsed[self.spans])[:, 0], self.count)


def _paired(true: _Speech, found: _Speech, seconds: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Matches speakers one to one. Returns each pair's seconds in common, and their numbers."""
    from scipy.optimize import linear_sum_assignment  # The install for servers lacks SciPy.

    if true.count > found.count:  # The loop is over the side with fewer speakers.
        common, columns, rows = _paired(found, true, seconds)
        return common, rows, columns
    shared = np.zeros((true.count, found.count))
    for speaker in range(true.count):
        is_talking = _depth(true.spans[true.speakers == speaker], len(seconds) + 1)
        shared[speaker] = found.totals(seconds * is_talking)
    rows, columns = linear_sum_assignment(-shared)
    return shared[rows, columns], rows, columns


def _covered(spans: Spans, edges: NDArray) -> NDArray[np.bool_]:
    return _depth(edges.searchsorted(np.reshape(spans, (-1, 2))), len(edges)) > 0


def _depth(spans: NDArray, edges: int) -> NDArray:
    """How many of the spans, given by edge numbers, cover each stretch."""
    starts, ends = (np.bincount(side, minlength=edges) for side in spans.T)
    return np.cumsum(starts - ends)[:-1]
