"""From embeddings and trials to scores and every figure about them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from textwrap import fill, indent
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tfspk.scoring.backend import Backend
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.ids import find_rows, id_array
from tfspk.scoring.metrics import (
    FEWEST_SPEAKERS,
    Costs,
    ErrorCurve,
    cllr,
    confidence_intervals,
    default_resamples,
    interval_text,
)
from tfspk.scoring.score_files import read_scores
from tfspk.scoring.speakers import (
    EnrolBy,
    Enrolment,
    SpeakerRows,
    TrialClips,
    numbered,
    pooled,
    session_warning,
    share_within_sessions,
    trial_speakers,
)
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)

METRIC_TITLES = {"eer": "EER", "min_dcf": "minDCF", "act_dcf": "actual DCF", "cllr": "Cllr"}
_SURELY_BROKEN = 2  # Times the promised rate, however wide the interval.


class TrialCalibration(Protocol):
    """What scoring needs of a `verification.calibration.calibration.Calibration`."""

    @property
    def threshold(self) -> float: ...

    @property
    def false_accept_rate(self) -> float: ...

    def trial_ratios(
        self, rows: SpeakerRows, trials: Trials, backend: Backend
    ) -> tuple[str, NDArray[np.float64], NDArray[np.bool_]]: ...


@dataclass(frozen=True)
class ScoringOptions:
    """How to score and measure. The defaults give a plain cosine.

    Attributes:
        enrolment: The clips of each speaker named on the trials' first side.
        resamples: For the intervals; 0 leaves them out, None chooses by the list's length.
        compare: Score files of other systems, to measure on the same trials.
        enrol_by: Whether an enrolled speaker's "embeddings" or "scores" are averaged.
    """

    backend: Backend = field(default_factory=Backend)
    calibration: TrialCalibration | None = None
    enrolment: Enrolment | None = None
    facts: ClipFacts = field(default_factory=ClipFacts)
    costs: Costs = field(default_factory=Costs)
    resamples: int | None = None
    compare: tuple[Path, ...] = ()
    enrol_by: EnrolBy = "embeddings"


@dataclass(frozen=True, eq=False)
class System:
    """One system's `[trials]` scores, with metrics and 95% intervals where labels allow."""

    name: str
    scores: NDArray[np.float64]
    are_ratios: bool = False
    curve: ErrorCurve | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def figure(self, metric: str) -> str:
        """A metric and its interval, as in '7.01% (5.20% to 9.13%)'."""
        value, interval = self.metrics[metric], self.intervals.get(metric)
        if metric == "eer" or metric.endswith("_rate"):
            return f"{value:.2%} ({interval_text(*interval)})" if interval else f"{value:.2%}"
        return "{:.3f} ({:.3f} to {:.3f})".format(value, *interval) if interval else f"{value:.3f}"

    def summary(self) -> dict[str, Any]:
        intervals = {f"{name}_interval": list(ends) for name, ends in self.intervals.items()}
        return {**self.metrics, **intervals}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Scores for a trial list and, if it is labelled, their error rates.

    Attributes:
        system: The embeddings' own result.
        declined: `[trials]`, those that the calibration cannot judge, and so never accepts.
        others: The systems of `options.compare`.
        speaker_count: None where there are no metrics.
        seconds: The duration of each of `trials.ids`, if known.
        groups: The metadata value of each of `trials.ids`, if known.
        speakers: The speaker of each of `trials.ids`, where there are metrics.
        within_sessions: The share of target trials that lie within one session, if known.
    """

    trials: Trials
    options: ScoringOptions
    system: System
    others: tuple[System, ...] = ()
    speaker_count: int | None = None
    seconds: NDArray | None = None
    groups: NDArray[np.object_] | None = None
    speakers: NDArray[np.object_] | None = None
    declined: NDArray[np.bool_] | np.bool_ = np.False_
    within_sessions: float | None = None

    @property
    def scores(self) -> NDArray[np.float64]:
        """`[trials]`, in the list's order: log-likelihood ratios, if calibrated."""
        return self.system.scores

    @property
    def eer(self) -> float | None:
        """A fraction. None without both target and impostor trials, as is `min_dcf`."""
        return self.system.metrics.get("eer")

    @property
    def min_dcf(self) -> float | None:
        return self.system.metrics.get("min_dcf")

    @property
    def breaks_promise(self) -> bool | None:
        """Whether more impostors got in than the calibration allows and chance explains."""
        if (promised := self.system.metrics.get("promised_false_accept_rate")) is None:
            return None
        measured = self.system.metrics["false_accept_rate"]
        lowest, _ = self.system.intervals.get("false_accept_rate", (0, 1))
        return lowest > promised or measured > _SURELY_BROKEN * promised

    def summary(self) -> dict[str, Any]:
        """Every figure, ready for JSON. Rates are fractions."""
        summary = {**self.system.summary(), "backend": self.system.name, "trials": len(self.trials)}
        if self.system.metrics and self.trials.is_target is not None:
            summary["targets"] = int(self.trials.is_target.sum())
            summary["speakers"] = self.speaker_count
            summary["targets_within_a_session"] = self.within_sessions
            summary["p_target"] = self.options.costs.p_target
        if self.breaks_promise is not None:
            summary["breaks_promise"] = self.breaks_promise
        if self.others:
            summary["compared"] = {other.name: other.summary() for other in self.others}
        return summary

    def overview(self) -> str:
        """One sentence on what was scored."""
        summary = self.summary()
        if not self.system.metrics:
            return f"Scored {len(self.trials):,} trials ({self.system.name})."
        return (
            f"{len(self.trials):,} trials, {summary['targets']:,} of them targets, from "
            f"{self.speaker_count:,} speakers. Costs are for a target prior of "
            f"{summary['p_target']:g}."
            + (" Brackets hold 95% intervals over speakers." if self.system.intervals else "")
        )

    def caveat(self) -> str | None:
        """Why the EER may be too low, if there is one."""
        return session_warning(self.within_sessions) if self.system.metrics else None

    def decision(self) -> str | None:
        """A few lines on the calibrated threshold, if there is one."""
        metrics, figure = self.system.metrics, self.system.figure
        if "threshold" not in metrics:
            return None
        promised = metrics["promised_false_accept_rate"]
        lines = [
            f"At the calibrated threshold, {metrics['threshold']:.4g}: "
            f"{figure('false_accept_rate')} false accepts, for a promise of {100 * promised:g}%.",
            f"{figure('miss_rate')} misses."
            + f" {figure('declined_rate')} of all trials were declined."
            * bool(self.declined.any()),
        ]
        if self.breaks_promise:
            lines.append("PROMISE BROKEN. Calibrate on more speakers, recorded as these were.")
        elif metrics["false_accept_rate"] > promised:
            lines.append("That is above the promise, but within what chance explains.")
        return "\n".join(lines)

    def describe(self) -> str:
        """The result for a terminal."""
        lines = [self.overview()]
        for system in (self.system, *self.others) if self.system.metrics else ():
            lines += ["", system.name]
            lines += [
                f"  {title:<14} {system.figure(metric)}"
                for metric, title in METRIC_TITLES.items()
                if metric in system.metrics
            ]
            lines.append(f"  {'EER threshold':<14} {system.metrics['eer_threshold']:.4g}")
            if system is self.system and (decision := self.decision()):
                lines.append(indent(decision, "  "))
        if caveat := self.caveat():
            lines += ["", fill(f"Warning: {caveat}", 100)]
        return "\n".join(lines)


def evaluate(
    embeddings: Embeddings,
    trials: Trials,
    options: ScoringOptions | None = None,
    where: str = "The embedding table",
) -> Evaluation:
    """Scores the trials and, if they are labelled, measures the scores.

    `where` names `embeddings` in messages.
    """
    options = options or ScoringOptions()
    facts, clips = options.facts, TrialClips.of(trials, options.enrolment)
    voices = clips.voices(embeddings, facts.seconds, options.enrol_by, where, facts.bearings)
    others = [System(str(path), read_scores(path, trials)) for path in options.compare]
    system, declined = _scored(voices, trials, options)
    is_target = trials.is_target
    if is_target is None or is_target.all() or not is_target.any():
        if is_target is not None:
            log.warning("Error rates need both target and impostor trials; these are of one kind.")
        return Evaluation(trials, options, system, declined=declined)

    names = trial_speakers(trials, clips, facts.speakers)
    groups = None if facts.groups is None else _groups(clips, names, facts.groups)
    speakers = numbered(names)
    count = int(speakers.max()) + 1
    resamples = default_resamples(len(trials)) if options.resamples is None else options.resamples
    if resamples and count < FEWEST_SPEAKERS:
        log.info("Only the EER has an interval: others need at least %d speakers.", FEWEST_SPEAKERS)
    sides = speakers[trials.enrol], speakers[trials.test]
    calibration = options.calibration
    accepted = None if calibration is None else (system.scores >= calibration.threshold) & ~declined
    system = _measured(system, is_target, sides, options.costs, resamples, accepted)
    others = [_measured(each, is_target, sides, options.costs, resamples) for each in others]
    if calibration is not None:
        promise = {
            "threshold": calibration.threshold,
            "promised_false_accept_rate": calibration.false_accept_rate,
            "declined_rate": float(declined.mean()),
        }
        system = replace(system, metrics={**system.metrics, **promise})
    seconds = None if voices.seconds is None else np.bincount(voices.owners, voices.seconds)
    within = share_within_sessions(trials, clips, facts.sessions)
    return Evaluation(
        trials, options, system, tuple(others), count, seconds, groups, names, declined, within
    )


def _scored(
    voices: SpeakerRows, trials: Trials, options: ScoringOptions
) -> tuple[System, NDArray[np.bool_]]:
    """With the trials that are declined."""
    if options.calibration is not None:
        name, ratios, declined = options.calibration.trial_ratios(voices, trials, options.backend)
        return System(f"{name}, calibrated", ratios, True), declined
    backend, (pairs, parts) = options.backend, voices.pairs(trials)
    scores = pooled(backend.scores(voices.vectors, voices.counts, pairs), parts)
    are_ratios = backend.plda is not None and backend.cohort is None
    return System(backend.name, scores, are_ratios), np.zeros(len(trials), bool)


def _measured(
    system: System,
    is_target: NDArray[np.bool_],
    speakers: tuple[NDArray[np.int32], NDArray[np.int32]],
    costs: Costs,
    resamples: int,
    accepted: NDArray[np.bool_] | None = None,
) -> System:
    curve = ErrorCurve.of(system.scores, is_target)
    metrics = {
        "eer": curve.equal_error_rate(),
        "min_dcf": curve.min_dcf(costs),
        "eer_threshold": curve.equal_error_threshold(),
    }
    if system.are_ratios:
        metrics |= {"act_dcf": curve.actual_dcf(costs), "cllr": cllr(system.scores, is_target)}
    if accepted is not None:
        metrics["false_accept_rate"] = float(accepted[~is_target].mean())
        metrics["miss_rate"] = float((~accepted[is_target]).mean())
    intervals = (
        confidence_intervals(
            system.scores, is_target, speakers, costs, system.are_ratios, resamples, accepted
        )
        if resamples
        else {}
    )
    return replace(system, curve=curve, metrics=metrics, intervals=intervals)


def _groups(clips: TrialClips, speakers: NDArray, groups: Mapping[str, str]) -> NDArray[np.object_]:
    """Each trial id's value, from a table keyed by clip or else by speaker."""
    if any(name in groups for name in clips.ids) or not any(name in groups for name in speakers):
        return clips.first_values(groups, "`metadata`")
    distinct = sorted(set(speakers))
    rows = find_rows(distinct, groups, "the trials' speakers", "`metadata`")
    return id_array(groups.values())[rows][numbered(speakers)]
