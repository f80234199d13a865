"""Calibration: from scores to log-likelihood ratios and decisions, and how that map is fitted."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfspk.base.errors import UserError, did_you_mean
from tfspk.base.files import read_versioned, write_versioned
from tfspk.scoring.backend import Backend, project, unit_length
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.metrics import ErrorCurve, checked
from tfspk.scoring.speakers import (
    EnrolBy,
    Enrolment,
    TrialClips,
    Voices,
    group_means,
    numbered,
    pooled,
    trial_speakers,
)
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
QUALITY_MEASURES = ("duration", "magnitude")

_FEWEST_SPEAKERS_FOR_A_MEAN = 8
# Doddington's rule of 30: with 30 errors, a measured rate is within 30% at 90% confidence.
_ERRORS_FOR_A_FIRM_RATE = 30
_TRIALS_IN_A_CHUNK = 1024
_MOST_NEWTON_STEPS = 100


@dataclass(frozen=True)
class QualityTerm:
    """What one quality measure adds to a ratio.

    Attributes:
        measure: "duration" in seconds, or "magnitude", the raw embedding's length.
        weights: For the logarithms of a trial's lower and higher value.
        limits: The values seen in fitting. Others are clipped, since a line fitted on
            3 to 6 seconds says nothing about an hour.
    """

    measure: str
    weights: tuple[float, float]
    limits: tuple[float, float]

    def features(self, enrol: ArrayLike, test: ArrayLike) -> NDArray[np.float64]:
        """`[..., 2]`. Sorting the sides keeps a trial's ratio the same both ways round."""
        sides = np.stack([np.minimum(enrol, test), np.maximum(enrol, test)], axis=-1)
        return np.log(np.clip(sides.astype(np.float64), *self.limits))


@dataclass(frozen=True)
class Calibration:
    """ratio = scale * score + offset + quality terms; accept when ratio >= threshold.

    Attributes:
        mean: Subtracted from embeddings before they are scored, if any.
        threshold: A natural-log likelihood ratio.
        false_accept_rate: The rate that the threshold was chosen for.
        miss_rate: What that threshold cost on the fitting trials.
        backend: The `Backend.fingerprint` of the scores; None for a cosine.
    """

    mean: tuple[float, ...] | None
    scale: float
    offset: float
    threshold: float
    false_accept_rate: float
    miss_rate: float
    quality: tuple[QualityTerm, ...] = ()
    backend: str | None = None

    @property
    def needs_durations(self) -> bool:
        return any(term.measure == "duration" for term in self.quality)

    def compare(
        self,
        enrol: ArrayLike,
        test: ArrayLike,
        seconds: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Centred cosines and log-likelihood ratios, for a calibration of cosines.

        Args:
            enrol: Raw embeddings, `[size]` or `[count, size]`; a speaker's clips are averaged.
            test: Likewise. The sides broadcast, so one clip can meet a whole gallery.
            seconds: Each side's total duration, if `needs_durations`.
        """
        mean = self.applied_to(Backend()).mean
        first, second = (np.asarray(side, dtype=np.float64) for side in (enrol, test))
        left, right = (
            project(np.atleast_2d(side), mean, None).reshape(side.shape) for side in (first, second)
        )
        scores = (left * right).sum(axis=-1)
        measures: dict[str, tuple[ArrayLike, ArrayLike]] = {
            "magnitude": (np.linalg.norm(first, axis=-1), np.linalg.norm(second, axis=-1))
        }
        return scores, self.ratios(scores, measures | ({"duration": seconds} if seconds else {}))

    def ratios(
        self, scores: ArrayLike, measures: Mapping[str, tuple[ArrayLike, ArrayLike]]
    ) -> NDArray[np.float64]:
        """Natural-log likelihood ratios, given each quality measure for both sides."""
        ratios = self.scale * np.asarray(scores, dtype=np.float64) + self.offset
        for term in self.quality:
            if term.measure not in measures:
                raise UserError("This calibration uses the clips' durations. Give `durations`.")
            ratios = ratios + term.features(*measures[term.measure]) @ term.weights
        return ratios

    def accepts(self, ratios: ArrayLike) -> NDArray[np.bool_]:
        return np.asarray(ratios) >= self.threshold

    def applied_to(self, backend: Backend) -> Backend:
        """`backend` with this calibration's mean, provided that it gives the fitted scores."""
        if backend.fingerprint() != self.backend:
            raise UserError(
                "The calibration was fitted to scores from another back end. Give the "
                "`transform`, `plda` and `cohort` that it was fitted with, or calibrate again."
            )
        if backend.mean is not None and not self._has_mean(backend.mean):
            raise UserError("The calibration was fitted with another mean. Leave out `mean`.")
        return replace(backend, mean=None if self.mean is None else np.array(self.mean))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: Any, where: str) -> "Calibration":
        """The inverse of `to_json`. `where` names the source in messages."""
        try:
            _check_keys(content, cls)
            rates = ("false_accept_rate", "miss_rate")
            numbers = {
                key: _number(content[key]) for key in ("scale", "offset", "threshold", *rates)
            }
            if not isinstance(content["backend"], str | None):
                raise ValueError("'backend' is not a string")
            return cls(
                mean=None if content["mean"] is None else tuple(map(_number, content["mean"])),
                quality=tuple(map(_quality_term, content["quality"])),
                backend=content["backend"],
                **numbers,
            )
        except (TypeError, ValueError, OverflowError) as error:
            raise UserError(f"{where} is not a calibration: {error}. Calibrate again.") from error

    def _has_mean(self, mean: NDArray) -> bool:
        if self.mean is None or len(self.mean) != len(mean):
            return False
        return np.allclose(self.mean, mean, rtol=1e-5)


class Lineup:
    """Enrolled speakers, centred and scaled once, to be compared with one clip after another."""

    def __init__(self, voices: Voices, calibration: Calibration | None) -> None:
        self._owners, self._calibration = voices.owners, calibration
        self._mean = None if calibration is None else calibration.applied_to(Backend()).mean
        self._unit = project(voices.vectors, self._mean, None)
        self._measures = _row_measures(voices.vectors, voices.seconds)

    def compare(
        self, vector: NDArray, seconds: float | None = None
    ) -> tuple[NDArray[np.float64], NDArray[np.float64] | None]:
        """`[speakers]` cosines with a raw embedding `[size]`, and the ratios if calibrated."""
        row = np.asarray(vector, self._unit.dtype)[np.newaxis]
        scores = np.clip(self._unit @ project(row, self._mean, None)[0], -1, 1)
        if self._calibration is None:
            return pooled(scores, self._owners), None
        own = _row_measures(row, None if seconds is None else np.array([seconds]))
        measures = {name: (self._measures[name], own[name]) for name in own.keys() & self._measures}
        ratios = self._calibration.ratios(scores, measures)
        return pooled(scores, self._owners), pooled(ratios, self._owners)


def read_calibration(path: Path) -> Calibration:
    return Calibration.from_json(read_versioned(path, FORMAT_VERSION), str(path))


def write_calibration(path: Path, calibration: Calibration) -> None:
    write_versioned(path, FORMAT_VERSION, calibration.to_json())


def quality_measures(voices: Voices, pairs: Trials) -> dict[str, tuple[NDArray, NDArray]]:
    """The measures at hand, for both sides of each pair of rows."""
    measures = _row_measures(voices.vectors, voices.seconds)
    return {name: (rows[pairs.enrol], rows[pairs.test]) for name, rows in measures.items()}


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
    where: str = "The embedding table",
) -> Calibration:
    """Fits the map to log-likelihood ratios, and the threshold for a false-accept rate.

    Args:
        quality: Which of `QUALITY_MEASURES` to use; "duration" needs `facts.seconds`.
        backend: By default a cosine, centred on the mean of the trials' embeddings.
        where: Names `embeddings` in messages.
    """
    quality = check_fit(false_accept_rate, quality)
    facts, backend = facts or ClipFacts(), backend or Backend()
    is_target = require_enough(trials, false_accept_rate)
    _warn_if_loose(is_target, false_accept_rate)
    clips = TrialClips.of(trials, enrolment)
    voices = clips.voices(embeddings, facts.seconds, enrol_by, where)
    pairs, parts = voices.pairs(trials)
    measures = quality_measures(voices, pairs)
    terms = [_unweighted_term(name, measures) for name in quality]

    mean, scores = backend.mean, None
    if mean is None and backend.fingerprint() is None:
        speakers = numbered(trial_speakers(trials, clips, facts.speakers))
        if speakers.max() + 1 >= _FEWEST_SPEAKERS_FOR_A_MEAN:
            mean, scores = _centre_and_score(voices.vectors, speakers[voices.owners], pairs)
        else:
            log.warning("%d speakers are too few for a mean: not centring.", speakers.max() + 1)
    if scores is None:
        scores = backend.scores(voices.vectors, voices.counts, pairs)

    columns = [scores, *(row for term in terms for row in term.features(*measures[term.measure]).T)]
    features = np.column_stack([pooled(column, parts) for column in columns])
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


def _warn_if_loose(is_target: NDArray[np.bool_], rate: float) -> None:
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


def _row_measures(vectors: NDArray, seconds: NDArray | None) -> dict[str, NDArray]:
    magnitudes = {"magnitude": np.sqrt(np.einsum("ij,ij->i", vectors, vectors))}
    return magnitudes if seconds is None else magnitudes | {"duration": seconds}


def _quality_term(content: Any) -> QualityTerm:
    _check_keys(content, QualityTerm)
    lower, higher = map(_number, content["weights"])
    least, most = map(_number, content["limits"])
    if content["measure"] not in QUALITY_MEASURES or not 0 < least <= most:
        raise ValueError(f"it has the quality term {content}")
    return QualityTerm(content["measure"], (lower, higher), (least, most))


def _check_keys(content: Any, kind: type) -> None:
    if odd := set(content) ^ {field.name for field in fields(kind)}:
        raise ValueError(f"these keys are missing or unknown: {', '.join(sorted(odd))}")


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{value!r} is not a finite number")
    return float(value)
