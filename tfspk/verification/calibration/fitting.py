"""Fits a calibration to labelled trials or unlabelled clips, as strangers will later meet it."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, did_you_mean
from tfspk.scoring.backend import Backend, unit_length
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.metrics import (
    FEWEST_SPEAKERS,
    Costs,
    ErrorCurve,
    checked,
    confidence_intervals,
    default_resamples,
    equal_error_rate,
)
from tfspk.scoring.speakers import (
    EnrolBy,
    Enrolment,
    TrialClips,
    group_means,
    numbered,
    pooled,
    trial_speakers,
)
from tfspk.scoring.trials import Trials
from tfspk.verification.calibration.calibration import (
    QUALITY_MEASURES,
    Calibration,
    QualityTerm,
    check_rate,
    quality_measures,
)
from tfspk.verification.calibration.cohort import CohortClips
from tfspk.verification.calibration.cross_validation import fit_cohort

log = logging.getLogger(__name__)

WITHOUT_A_COHORT = "The threshold holds only for recordings like these."

_FEWEST_SPEAKERS_FOR_A_MEAN = 8
# Doddington's rule of 30: with 30 errors, a measured rate is within 30% at 90% confidence.
_ERRORS_FOR_A_FIRM_RATE = 30
_PAIRS_OF_PEOPLE_FOR_A_FIRM_RATE = 10
_MOST_UNLABELLED_PAIRS, _MOST_TARGETS_AMONG_THEM = 200_000, 0.3
_TRIALS_IN_A_CHUNK = 1024
_MOST_NEWTON_STEPS = 100


def fit_calibration(
    embeddings: Embeddings,
    trials: Trials,
    false_accept_rate: float = 0.01,
    *,
    quality: str | Sequence[str] = (),
    facts: ClipFacts | None = None,
    backend: Backend | None = None,
    enrolment: Enrolment | None = None,
    enrol_by: EnrolBy = "embeddings",
    cohort: tuple[CohortClips, Mapping[str, int]] | None = None,
    where: str = "The embedding table",
) -> Calibration:
    """Fits the map to log-likelihood ratios, and the threshold for a false-accept rate.

    Args:
        quality: Which of `QUALITY_MEASURES` to use; "duration" needs `facts.seconds`.
        backend: By default a cosine, centred on the trials' speakers unless that does harm.
        cohort: The clips to fit a cohort to, and the number that each speaker has among them.
        where: Names `embeddings` in messages.
    """
    quality = check_fit(false_accept_rate, quality)
    facts, backend = facts or ClipFacts(), backend or Backend()
    is_target = require_enough(trials, false_accept_rate)
    clips = TrialClips.of(trials, enrolment)
    rows = clips.speaker_rows(embeddings, facts.seconds, enrol_by, where)
    pairs, parts = rows.pairs(trials)
    measures = {
        name: (values[pairs.enrol], values[pairs.test])
        for name, values in quality_measures(rows.vectors, rows.seconds).items()
    }
    terms = [_unweighted_term(name, measures) for name in quality]
    names = trial_speakers(trials, clips, facts.speakers)
    speakers = numbered(names)
    sides = speakers[trials.enrol], speakers[trials.test]
    _warn_if_loose(sides, is_target, false_accept_rate)

    mean, scores = backend.mean, backend.scores(rows.vectors, rows.counts, pairs)
    fitted_cohort, held_out = None, None
    if cohort is not None:
        assert rows.seconds is not None
        numbers = np.array([cohort[1][name] for name in names])[rows.owners]
        own = CohortClips(rows.vectors, rows.seconds, numbers, np.full(len(numbers), -1))
        fitted_cohort, held_out = fit_cohort(cohort[0], own, np.array([pairs.enrol, pairs.test]))
        if held_out.pairs[is_target[parts]].mean() > held_out.pairs[~is_target[parts]].mean():
            scores = held_out.pairs
        else:
            log.warning("No cohort: with it, this model tells nobody apart. %s", WITHOUT_A_COHORT)
            fitted_cohort, held_out = None, None
    if fitted_cohort is None and mean is None and backend.fingerprint() is None:
        mean, scores = _centred_if_better(
            rows.vectors, speakers[rows.owners], pairs, scores, is_target[parts]
        )

    columns = [scores, *(row for term in terms for row in term.features(*measures[term.measure]).T)]
    features = np.column_stack([pooled(column, parts) for column in columns])
    weights, offset = _logistic_fit(features, is_target)
    if weights[0] <= 0:
        raise UserError(
            "Target trials score no higher than impostors, so there is nothing to calibrate.",
            "Check that the label 1 or 'target' means one speaker.",
        )
    ratios, intervals = features @ weights + offset, {}
    curve, impostors = ErrorCurve.of(ratios, is_target), ratios[~is_target]
    threshold = curve.threshold_for(false_accept_rate)
    if held_out is not None:  # The threshold must hold over the cohort's channels too.
        usual_quality = features[:, 1:].mean(axis=0) @ weights[1:]
        in_cohort = weights[0] * held_out.impostors + usual_quality + offset
        if (higher := float(np.quantile(in_cohort, 1 - false_accept_rate))) > threshold:
            threshold, impostors = higher, in_cohort
    if speakers.max() + 1 >= FEWEST_SPEAKERS:
        draws = default_resamples(len(trials)) // 4
        intervals = confidence_intervals(
            ratios, is_target, sides, Costs(), False, draws, ratios >= threshold
        )
    return Calibration(
        mean=None if mean is None else tuple(mean.tolist()),
        scale=float(weights[0]),
        offset=offset,
        threshold=threshold,
        false_accept_rate=false_accept_rate,
        miss_rate=curve.rates_at(threshold)[0],
        quality=tuple(
            replace(term, weights=(float(lower), float(higher)))
            for term, (lower, higher) in zip(terms, weights[1:].reshape(-1, 2), strict=True)
        ),
        backend=backend.fingerprint(),
        tail=_tail_of(impostors, false_accept_rate),
        false_accept_interval=intervals.get("false_accept_rate"),
        miss_interval=intervals.get("miss_rate"),
        cohort=fitted_cohort,
        impostors=(float(impostors.mean()), float(impostors.std())),
    )


def fit_without_labels(cohort: CohortClips, own: CohortClips, rate: float) -> Calibration:
    """Fits a cohort, and a threshold that also holds among the `own` clips.

    Most pairs of those are two people, and the few targets lie far above. So the cohort's impostor
    scores are moved and stretched to have the same median and 90th percentile as those pairs.
    """
    pairs = np.random.default_rng(0).integers(len(own.speakers), size=(2, _MOST_UNLABELLED_PAIRS))
    fitted, held_out = fit_cohort(cohort, own, pairs[:, pairs[0] < pairs[1]])
    levels, target_share = np.array([0.5, 0.9]), 0.0
    median, upper = np.quantile(held_out.impostors, levels)
    # The share of targets and the impostors' scores each follow from the other.
    for _ in range(10):
        own_median, own_upper = np.quantile(held_out.pairs, levels * (1 - target_share))
        stretch = (own_upper - own_median) / (upper - median)
        impostors = own_median + (held_out.impostors - median) * stretch
        # Of the pairs above a threshold for 0.1%, nearly all are targets.
        above = np.mean(
            held_out.pairs > np.quantile(held_out.impostors - median + own_median, 0.999)
        )
        target_share = min(float(above), _MOST_TARGETS_AMONG_THEM)
    impostors = max(impostors, held_out.impostors, key=lambda scores: np.quantile(scores, 1 - rate))
    # The ratio's only known targets are one speaker's clips through two of the cohort's channels.
    scores = np.concatenate([held_out.targets, held_out.impostors])
    (scale,), offset = _logistic_fit(
        scores[:, None], np.arange(len(scores)) < len(held_out.targets)
    )
    if scale <= 0:
        cause = "This model tells nobody in these recordings apart."
        raise UserError(cause, "Give labelled data, or another model.", code="not_enough_data")
    offset -= scale * (impostors.mean() - held_out.impostors.mean())
    # The cohort has too few impostor pairs to measure a lower rate, so that is extrapolated.
    ratios, measured = (
        scale * impostors + offset,
        max(rate, _ERRORS_FOR_A_FIRM_RATE / len(impostors)),
    )
    tail = _tail_of(ratios, measured)
    return Calibration(
        mean=None,
        scale=float(scale),
        offset=float(offset),
        threshold=float(np.quantile(ratios, 1 - measured)) + tail * math.log(measured / rate),
        false_accept_rate=rate,
        miss_rate=None,
        tail=tail,
        cohort=fitted,
        impostors=(float(ratios.mean()), float(ratios.std())),
    )


def check_fit(rate: float, quality: str | Sequence[str]) -> list[str]:
    """Refuses an impossible false-accept rate, and returns the distinct quality measures."""
    names = [quality] if isinstance(quality, str) else list(dict.fromkeys(quality))
    check_rate(rate)
    for name in names:
        if name not in QUALITY_MEASURES:
            raise UserError(
                f"'{name}' is no quality measure.", did_you_mean(name, QUALITY_MEASURES)
            )
    return names


def require_enough(trials: Trials, rate: float) -> NDArray[np.bool_]:
    """The labels, once it is clear that the trials can measure this false-accept rate."""
    if trials.is_target is None:
        raise UserError("Calibration needs labelled trials, such as '1 enrol test'.")
    _, is_target = checked(np.zeros(len(trials)), trials.is_target)
    impostors = int(np.count_nonzero(~is_target))
    if impostors * rate < 1:
        raise UserError(
            f"{impostors:,} impostor trials cannot measure a false-accept rate of {rate:g}.",
            f"Give at least {math.ceil(1 / rate):,}, or choose a higher `far`.",
            code="not_enough_data",
        )
    return is_target


def _warn_if_loose(speakers: tuple[NDArray, NDArray], is_target: NDArray, rate: float) -> None:
    """False accepts come from the few pairs of people who sound alike, however many the trials."""
    count = int(max(side.max() for side in speakers)) + 1
    needed = math.ceil(math.sqrt(2 * _PAIRS_OF_PEOPLE_FOR_A_FIRM_RATE / rate))
    if count < needed:
        log.warning(
            "%d speakers are too few to vouch for %g%% false accepts: the true rate may be several "
            "times that. %d or more would make it firm.",
            *(count, 100 * rate, needed),
        )
    if (errors := np.count_nonzero(~is_target) * rate) < _ERRORS_FOR_A_FIRM_RATE:
        log.warning(
            "The threshold rests on %d false accepts. %s impostor trials would make it firm.",
            errors,
            f"{math.ceil(_ERRORS_FOR_A_FIRM_RATE / rate):,}",
        )


def _unweighted_term(name: str, measures: Mapping[str, tuple[NDArray, NDArray]]) -> QualityTerm:
    if name not in measures:
        raise UserError("The quality measure 'duration' needs `durations`.")
    values = np.maximum(np.concatenate(measures[name]), np.finfo(np.float32).tiny)
    return QualityTerm(name, (0, 0), (float(values.min()), float(values.max())))


def _tail_of(impostors: NDArray, rate: float) -> float:
    """The scale of an exponential fitted to the top ratios. If they are normal, it errs safely."""
    top = np.sort(impostors)[-max(20, math.ceil(len(impostors) * min(0.5, 2 * rate))) :]
    return float(top.mean() - top[0])


def _centred_if_better(
    vectors: NDArray, speakers: NDArray, pairs: Trials, plain: NDArray, is_target: NDArray
) -> tuple[NDArray[np.float64] | None, NDArray[np.float64]]:
    if speakers.max() + 1 < _FEWEST_SPEAKERS_FOR_A_MEAN:
        log.warning("%d speakers are too few for a mean: not centring.", speakers.max() + 1)
        return None, plain
    mean, centred = _centre_and_score(vectors, speakers, pairs)
    before, after = (equal_error_rate(scores, is_target) for scores in (plain, centred))
    if after <= before:
        return mean, centred
    log.info("Not centring: it would raise the EER by %.2f points.", 100 * (after - before))
    return None, plain


def _centre_and_score(
    vectors: NDArray, speakers: NDArray, trials: Trials
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean of all speakers, and cosines centred on the mean of all but each trial's own.

    A mean that includes a trial's speakers pushes them apart. Impostors would then score lower
    here than strangers do later, and the threshold would let in several times too many.
    """
    means, _ = group_means(vectors, speakers)
    total, scores = means.sum(axis=0), np.empty(len(trials))
    for start in range(0, len(trials), _TRIALS_IN_A_CHUNK):
        chunk = slice(start, start + _TRIALS_IN_A_CHUNK)
        enrol, test = trials.enrol[chunk], trials.test[chunk]
        differ = (speakers[enrol] != speakers[test])[:, None]
        others = total - means[speakers[enrol]] - differ * means[speakers[test]]
        others /= len(means) - 1 - differ
        left, right = unit_length(vectors[enrol] - others), unit_length(vectors[test] - others)
        scores[chunk] = np.einsum("ij,ij->i", left, right)
    return total / len(means), scores


def _logistic_fit(features: NDArray, is_target: NDArray) -> tuple[NDArray[np.float64], float]:
    """The weights and offset that minimise Cllr over `[trials, features]`."""
    centre, spread = features.mean(axis=0), features.std(axis=0)
    spread[spread < 1e-6] = np.inf  # A constant, such as one duration for all, gets no weight.
    design = np.column_stack([(features - centre) / spread, np.ones(len(features))])
    targets, impostors = np.count_nonzero(is_target), np.count_nonzero(~is_target)
    shares = np.where(is_target, 0.5 / targets, 0.5 / impostors)
    # Platt's softened labels keep the ratios finite when no trial is an error.
    labels = np.where(is_target, (targets + 1) / (targets + 2), 1 / (impostors + 2))

    def cost(weights: NDArray) -> float:
        ratios = design @ weights
        return float(shares @ (np.logaddexp(0, ratios) - labels * ratios))

    best = np.zeros(design.shape[1])
    for _ in range(_MOST_NEWTON_STEPS):
        chances = (1 + np.tanh(design @ best / 2)) / 2
        gradient = (shares * (chances - labels)) @ design
        curvature = (design.T * (shares * chances * (1 - chances))) @ design
        step, before = np.linalg.lstsq(curvature, gradient, rcond=1e-12)[0], cost(best)
        if step @ gradient < 1e-15:
            break
        while cost(best - step) > before:
            step /= 2
        best -= step
    weights = best[:-1] / spread
    return weights, float(best[-1] - weights @ centre)
