"""A calibration: the map from scores to log-likelihood ratios, and from those to decisions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfspk.base.errors import UserError
from tfspk.base.files import read_versioned, write_versioned
from tfspk.scoring.backend import Backend, project
from tfspk.scoring.speakers import SpeakerRows, pooled
from tfspk.scoring.trials import Trials
from tfspk.verification.calibration.cohort import Cohort, normalised

FORMAT_VERSION = 2
QUALITY_MEASURES = ("duration", "magnitude")

_PAIRS_AT_ONCE = 10_000
_OPTIONAL = ("fingerprint", "tail", "false_accept_interval", "miss_interval", "cohort")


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
        tail: How far the threshold must rise to let in e times fewer impostors. None in format 1.
        false_accept_interval, miss_interval: 95% intervals over speakers, given enough of them.
        cohort: Normalises the score first, and sets the margin for a shared channel.
        fingerprint: The only model that it holds for. None if it was fitted on an embedding file.
        vad: Whether pauses were cut out of the clips first.
    """

    mean: tuple[float, ...] | None
    scale: float
    offset: float
    threshold: float
    false_accept_rate: float
    miss_rate: float
    quality: tuple[QualityTerm, ...] = ()
    backend: str | None = None
    tail: float | None = None
    false_accept_interval: tuple[float, ...] | None = None
    miss_interval: tuple[float, ...] | None = None
    cohort: Cohort | None = field(default=None, repr=False)
    fingerprint: str | None = None
    vad: bool = False

    @property
    def people(self) -> int:
        """How many people's embeddings it holds."""
        return 0 if self.cohort is None else len(set(self.cohort.speakers.tolist()))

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
        if self.cohort is not None:
            measures["level"] = (self.cohort.levels(first), self.cohort.levels(second))
        return scores, self.ratios(scores, measures | ({"duration": seconds} if seconds else {}))

    def measures_of(self, vectors: NDArray, seconds: NDArray | None) -> dict[str, NDArray]:
        """All that `ratios` may need to know of each of `[rows, size]` raw embeddings."""
        measures = quality_measures(vectors, seconds)
        if self.cohort is not None:
            measures["level"] = self.cohort.levels(vectors)
        return measures

    def ratios(
        self, scores: ArrayLike, measures: Mapping[str, tuple[ArrayLike, ArrayLike]]
    ) -> NDArray[np.float64]:
        """Natural-log likelihood ratios, given `measures_of` both sides."""
        if self.cohort is not None:
            if "level" not in measures:
                raise UserError("This calibration needs the embeddings. Use its `compare`.")
            scores = normalised(scores, *measures["level"])
        ratios = self.scale * np.asarray(scores, dtype=np.float64) + self.offset
        for term in self.quality:
            if term.measure not in measures:
                raise UserError("This calibration uses the clips' durations. Give `durations`.")
            ratios = ratios + term.features(*measures[term.measure]) @ term.weights
        return ratios

    def trial_ratios(
        self, rows: SpeakerRows, trials: Trials, backend: Backend
    ) -> tuple[str, NDArray[np.float64], NDArray[np.bool_]]:
        """What the scores are called, each trial's ratio, and whether the trial is declined."""
        backend, (pairs, parts) = self.applied_to(backend), rows.pairs(trials)
        scores = backend.scores(rows.vectors, rows.counts, pairs)
        measures = on_both_sides(self.measures_of(rows.vectors, rows.seconds), pairs)
        ratios, margins = pooled(self.ratios(scores, measures), parts), np.zeros(len(pairs))
        if (bearings := rows.bearings) is not None:
            for some in np.array_split(np.arange(len(pairs)), len(pairs) // _PAIRS_AT_ONCE + 1):
                margins[some] = self.margins(
                    bearings[pairs.enrol[some]], bearings[pairs.test[some]]
                )
        name = backend.name if self.cohort is None else f"{backend.name}, adaptive S-norm"
        return name, ratios, self.declines(ratios, pooled(margins, parts), self.threshold)

    def bearings(self, profiles: Sequence[NDArray | None]) -> NDArray | None:
        return None if self.cohort is None else self.cohort.bearings(profiles)

    def margins(self, bearings: NDArray | None, others: NDArray | None) -> NDArray | float:
        """By how much the ratios of pairs with these `Cohort.bearings` must clear a threshold."""
        if self.cohort is None or bearings is None or others is None:
            return 0.0
        return self.scale * self.cohort.margins(bearings, others)

    def declines(self, ratios: NDArray, margins: NDArray, threshold: float) -> NDArray[np.bool_]:
        """Where the margin decides, or is so wide that a low ratio says nothing either."""
        wide = 2 * self.scale * self.cohort.bad_excess if self.cohort else math.inf
        return (ratios < threshold + margins) & ((ratios >= threshold) | (margins > wide))

    def threshold_among(self, people: int) -> float:
        """A stranger has a try at each person, so each try must succeed that much less often."""
        return self.threshold + (self.tail or 0) * math.log(people)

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
        return self.summary() | {"cohort": self.cohort and self.cohort.to_json()}

    def summary(self) -> dict[str, Any]:
        """As `to_json`, with only the size of the cohort."""
        return asdict(replace(self, cohort=None)) | {"cohort": self.cohort and len(self.cohort)}

    @classmethod
    def from_json(cls, content: Any, where: str) -> "Calibration":
        """The inverse of `to_json`. `where` names the source in messages."""
        try:
            content = dict.fromkeys(_OPTIONAL) | {"vad": False} | content
            _check_keys(content, cls)
            rates = ("false_accept_rate", "miss_rate")
            numbers: dict[str, Any] = {
                key: _number(content[key]) for key in ("scale", "offset", "threshold", *rates)
            }
            for key, kind in (("backend", str | None), ("fingerprint", str | None), ("vad", bool)):
                if not isinstance(content[key], kind):
                    raise ValueError(f"'{key}' is {content[key]!r}")
                numbers[key] = content[key]
            return cls(
                mean=_numbers(content["mean"]),
                quality=tuple(map(_quality_term, content["quality"])),
                tail=None if content["tail"] is None else _number(content["tail"]),
                false_accept_interval=_numbers(content["false_accept_interval"]),
                miss_interval=_numbers(content["miss_interval"]),
                cohort=None if content["cohort"] is None else Cohort.from_json(content["cohort"]),
                **numbers,
            )
        except (TypeError, ValueError, OverflowError) as error:
            raise UserError(
                f"{where} is not a calibration: {error}.", "Calibrate again.", path=where
            ) from error

    @classmethod
    def read(cls, path: Path) -> "Calibration":
        return cls.from_json(read_versioned(path, FORMAT_VERSION), str(path))

    def write(self, path: Path) -> None:
        write_versioned(path, FORMAT_VERSION, self.to_json(), private=True)

    def _has_mean(self, mean: NDArray) -> bool:
        if self.mean is None or len(self.mean) != len(mean):
            return False
        return np.allclose(self.mean, mean, rtol=1e-5)


def quality_measures(vectors: NDArray, seconds: NDArray | None) -> dict[str, NDArray]:
    """Those at hand, for each of `[rows, size]` raw embeddings."""
    magnitudes = {"magnitude": np.sqrt(np.einsum("ij,ij->i", vectors, vectors))}
    return magnitudes if seconds is None else magnitudes | {"duration": seconds}


def on_both_sides(
    measures: Mapping[str, NDArray], pairs: Trials
) -> dict[str, tuple[NDArray, NDArray]]:
    return {name: (rows[pairs.enrol], rows[pairs.test]) for name, rows in measures.items()}


def _quality_term(content: Any) -> QualityTerm:
    _check_keys(content, QualityTerm)
    lower, higher = map(_number, content["weights"])
    least, most = map(_number, content["limits"])
    if content["measure"] not in QUALITY_MEASURES or not 0 < least <= most:
        raise ValueError(f"it has the quality term {content}")
    return QualityTerm(content["measure"], (lower, higher), (least, most))


def _check_keys(content: Any, kind: type) -> None:
    if odd := set(content) ^ {each.name for each in fields(kind)}:
        raise ValueError(f"these keys are missing or unknown: {', '.join(sorted(odd))}")


def _numbers(values: Any) -> tuple[float, ...] | None:
    return None if values is None else tuple(map(_number, values))


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{value!r} is not a finite number")
    return float(value)
