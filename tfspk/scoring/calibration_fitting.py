"""Fitting a calibration to labelled trials."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from tfspk.base.errors import UserError, did_you_mean
from tfspk.scoring.backend import Backend, unit_length
from tfspk.scoring.calibration import QUALITY_MEASURES, Calibration, QualityTerm, quality_measures
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.metrics import ErrorCurve, checked
from tfspk.scoring.speakers import Enrolment, TrialClips, group_means, numbered, trial_speakers
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)

_FEWEST_SPEAKERS_FOR_A_MEAN = 8
# Doddington's rule of 30: with 30 errors, a measured rate is within 30% at 90% confidence.
_ERRORS_FOR_A_FIRM_RATE = 30
_TRIALS_IN_A_CHUNK = 1024


def fit_calibration(
    embeddings: Embeddings,
    trials: Trials,
    false_accept_rate: float = 0.01,
    *,
    quality: Sequence[str] = (),
    facts: ClipFacts | None = None,
    backend: Backend | None = None,
    enrolment: Enrolment | None = None,
    where: str = "The embedding table",
) -> Calibration:
    """Fits the map to log-likelihood ratios, and the threshold for a false-accept rate.

    Args:
        quality: Which of `QUALITY_MEASURES` to use; "duration" needs `facts.seconds`.
        backend: By default a cosine, centred on the mean of the trials' embeddings.
        where: Names `embeddings` in messages.
    """
    facts, backend = facts or ClipFacts(), backend or Backend()
    is_target = _checked_labels(trials, false_accept_rate)
    clips = TrialClips.of(trials, enrolment)
    vectors = clips.vectors(embeddings, where)
    seconds = None if facts.seconds is None else clips.totals(facts.seconds, "--durations")
    measures = quality_measures(vectors, seconds, trials.enrol, trials.test)
    terms = [_unweighted_term(name, measures) for name in dict.fromkeys(quality)]

    mean, scores = backend.mean, None
    if mean is None and backend.fingerprint() is None:
        speakers = numbered(trial_speakers(trials, clips, facts.speakers))
        if speakers.max() + 1 >= _FEWEST_SPEAKERS_FOR_A_MEAN:
            mean, scores = _centre_and_score(vectors, speakers, trials)
        else:
            log.warning("%d speakers are too few for a mean: not centring.", speakers.max() + 1)
    if scores is None:
        scores = backend.scores(vectors, clips.counts, trials)

    features = np.column_stack(
        [scores, *(term.features(*measures[term.measure]) for term in terms)]
    )
    weights, offset = _logistic_fit(features, is_target)
    if weights[0] <= 0:
        raise UserError(
            "Target trials score no higher than impostors, so there is nothing to calibrate. "
            "Check that the label 1 or 'target' means one speaker."
        )
    curve = ErrorCurve.of(features @ weights + offset, is_target)
    threshold = curve.threshold_for(false_accept_rate)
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
    )


def _checked_labels(trials: Trials, rate: float) -> NDArray[np.bool_]:
    if not 0 < rate < 1:
        raise UserError(f"The false-accept rate is {rate}. Give a fraction, such as 0.01 for 1%.")
    if trials.is_target is None:
        raise UserError("Calibration needs labelled trials, such as '1 enrol test'.")
    _, is_target = checked(np.zeros(len(trials)), trials.is_target)
    impostors = int(np.count_nonzero(~is_target))
    if impostors * rate < 1:
        raise UserError(
            f"{impostors:,} impostor trials cannot measure a false-accept rate of {rate:g}. "
            f"Give at least {math.ceil(1 / rate):,}, or choose a higher --far."
        )
    if impostors * rate < _ERRORS_FOR_A_FIRM_RATE:
        log.warning(
            "The threshold rests on %d false accepts. %s impostor trials would make it firm.",
            impostors * rate,
            f"{math.ceil(_ERRORS_FOR_A_FIRM_RATE / rate):,}",
        )
    return is_target


def _unweighted_term(name: str, measures: Mapping[str, tuple[NDArray, NDArray]]) -> QualityTerm:
    if name not in QUALITY_MEASURES:
        raise UserError(f"'{name}' is no quality measure. {did_you_mean(name, QUALITY_MEASURES)}")
    if name not in measures:
        raise UserError("The quality measure 'duration' needs --durations.")
    values = np.maximum(np.concatenate(measures[name]), np.finfo(np.float32).tiny)
    return QualityTerm(name, (0, 0), (float(values.min()), float(values.max())))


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

    def cost_and_gradient(weights: NDArray) -> tuple[float, NDArray]:
        ratios = design @ weights
        cost = shares @ (np.logaddexp(0, ratios) - labels * ratios)
        return float(cost), (shares * (special.expit(ratios) - labels)) @ design

    start, limits = np.zeros(design.shape[1]), {"gtol": 1e-9, "ftol": 1e-14}
    best = optimize.minimize(cost_and_gradient, start, jac=True, method="L-BFGS-B", options=limits)
    weights = best.x[:-1] / spread
    return weights, float(best.x[-1] - weights @ centre)
