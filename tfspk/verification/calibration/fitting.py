"""Fits a calibration to labelled trials, as strangers will later meet it."""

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
    on_both_sides,
    quality_measures,
)
from tfspk.verification.calibration.cohort import Cohort

log = logging.getLogger(__name__)

WITHOUT_A_COHORT = "The threshold holds only for recordings like these."

_FEWEST_SPEAKERS_FOR_A_MEAN = 8
# Doddington's rule of 30: with 30 errors, a measured rate is within 30% at 90% confidence.
_ERRORS_FOR_A_FIRM_RATE = 30
_PAIRS_OF_PEOPLE_FOR_A_FIRM_RATE = 10
_MISSES_FOR_A_MARGIN = 0.007  # The most that ordinary recordings may pay for one.
_TRIALS_IN_A_CHUNK = 1024
_MOST_NEWTON_STEPS = 100


def fit_calibration(
    embeddings: Embeddings,
    trials: Trials,
    false_accept_rate: float = 0.01,
    *,
    quality: Sequence[str] = (),
    facts: ClipFacts | None = None,
    backend: Backend | None = None,
    enrolment: Enrolment | None = None,
    enrol_by: EnrolBy = "embeddings",
    cohort: tuple[Cohort, Sequence[str]] | None = None,
    where: str = "The embedding table",
) -> Calibration:
    """Fits the map to log-likelihood ratios, and the threshold for a false-accept rate.

    Args:
        quality: Which of `QUALITY_MEASURES` to use; "duration" needs `facts.seconds`.
        backend: By default a cosine, centred on the trials' speakers unless that does harm.
        cohort: To normalise the cosine with, and the name of each of its speakers. Nothing is
            centred then, since that let in more strangers wherever it was measured.
        where: Names `embeddings` in messages.
    """
    quality = check_fit(false_accept_rate, quality)
    facts, backend = facts or ClipFacts(), backend or Backend()
    is_target = require_enough(trials, false_accept_rate)
    clips = TrialClips.of(trials, enrolment)
    voices = clips.speaker_rows(embeddings, facts.seconds, enrol_by, where)
    pairs, parts = voices.pairs(trials)
    measures = on_both_sides(quality_measures(voices.vectors, voices.seconds), pairs)
    terms = [_unweighted_term(name, measures) for name in quality]
    names = trial_speakers(trials, clips, facts.speakers)
    speakers = numbered(names)
    sides = speakers[trials.enrol], speakers[trials.test]
    _warn_if_loose(sides, is_target, false_accept_rate)

    mean, scores = backend.mean, backend.scores(voices.vectors, voices.counts, pairs)
    if cohort is not None:
        number_of = {name: number for number, name in enumerate(cohort[1])}
        members = np.array([number_of.get(name, -1) for name in names])[voices.owners]
        rows = np.array([pairs.enrol, pairs.test])
        normed = cohort[0].normalised_as_strangers(scores, voices.vectors, members, rows)
        if normed[is_target[parts]].mean() > normed[~is_target[parts]].mean():
            scores = normed
        else:
            log.warning("No cohort: with it, this model tells nobody apart. %s", WITHOUT_A_COHORT)
            cohort = None
    if cohort is None and mean is None and backend.fingerprint() is None:
        mean, scores = _centred_if_better(
            voices.vectors, speakers[voices.owners], pairs, scores, is_target[parts]
        )

    columns = [scores, *(row for term in terms for row in term.features(*measures[term.measure]).T)]
    features = np.column_stack([pooled(column, parts) for column in columns])
    weights, offset = _logistic_fit(features, is_target)
    if weights[0] <= 0:
        raise UserError(
            "Target trials score no higher than impostors, so there is nothing to calibrate. "
            "Check that the label 1 or 'target' means one speaker."
        )
    ratios, intervals = features @ weights + offset, {}
    curve = ErrorCurve.of(ratios, is_target)
    threshold = curve.threshold_for(false_accept_rate)
    affordable = min(1, curve.rates_at(threshold)[0] + _MISSES_FOR_A_MARGIN)
    spare = max(0, np.quantile(ratios[is_target], affordable) - threshold)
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
        tail=_tail_of(ratios[~is_target], false_accept_rate),
        false_accept_interval=intervals.get("false_accept_rate"),
        miss_interval=intervals.get("miss_rate"),
        cohort=cohort and cohort[0].sparing_the_ordinary(spare / weights[0]),
    )


def check_fit(rate: float, quality: str | Sequence[str]) -> list[str]:
    """Refuses an impossible false-accept rate, and returns the distinct quality measures."""
    names = [quality] if isinstance(quality, str) else list(dict.fromkeys(quality))
    if not 0 < rate < 1:
        raise UserError(f"`far` is {rate:g}. Give a fraction, such as 0.01 for 1%.")
    for name in names:
        if name not in QUALITY_MEASURES:
            advice = did_you_mean(name, QUALITY_MEASURES)
            raise UserError(f"'{name}' is no quality measure. {advice}")
    return names


def require_enough(trials: Trials, rate: float) -> NDArray[np.bool_]:
    """The labels, once it is clear that the trials can measure this false-accept rate."""
    if trials.is_target is None:
        raise UserError("Calibration needs labelled trials, such as '1 enrol test'.")
    _, is_target = checked(np.zeros(len(trials)), trials.is_target)
    impostors = int(np.count_nonzero(~is_target))
    if impostors * rate < 1:
        raise UserError(
            f"{impostors:,} impostor trials cannot measure a false-accept rate of {rate:g}. "
            f"Give at least {math.ceil(1 / rate):,}, or choose a higher `far`."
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
    """As if the top scores were exponential, which errs on the safe side where they are normal."""
    top = np.sort(impostors)[-max(20, math.ceil(len(impostors) * min(0.5, 2 * rate))) :]
    return float(top.mean() - top[0])


def _centred_if_better(
    vectors: NDArray, speakers: NDArray, pairs: Trials, plain: NDArray, is_target: NDArray
) -> tuple[NDArray[np.float64] | None, NDArray[np.float64]]:
    if speakers.max() + 1 < _FEWEST_SPEAKERS_FOR_A_MEAN:
        log.warning("%d speakers are too few for a mean: not centring.", speakers.max() + 1)
        return None, plain
    mean, centred = _centre_and_score(vectors, speakers, pairs)
    before, after = (equal_error_rate(each, is_target) for each in (plain, centred))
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
    voices, _ = group_means(vectors, speakers)
    total, scores = voices.sum(axis=0), np.empty(len(trials))
    for start in range(0, len(trials), _TRIALS_IN_A_CHUNK):
        chunk = slice(start, start + _TRIALS_IN_A_CHUNK)
        enrol, test = trials.enrol[chunk], trials.test[chunk]
        differ = (speakers[enrol] != speakers[test])[:, None]
        others = total - voices[speakers[enrol]] - differ * voices[speakers[test]]
        others /= len(voices) - 1 - differ
        left, right = unit_length(vectors[enrol] - others), unit_length(vectors[test] - others)
        scores[chunk] = np.einsum("ij,ij->i", left, right)
    return total / len(voices), scores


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
