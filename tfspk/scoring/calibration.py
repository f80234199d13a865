"""A fitted calibration: from scores to log-likelihood ratios, and from those to decisions."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfspk.base.errors import UserError
from tfspk.base.files import read_versioned, write_versioned
from tfspk.scoring.backend import Backend, project

FORMAT_VERSION = 1
QUALITY_MEASURES = ("duration", "magnitude")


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
                raise UserError("This calibration uses the clips' durations. Give --durations.")
            ratios = ratios + term.features(*measures[term.measure]) @ term.weights
        return ratios

    def accepts(self, ratios: ArrayLike) -> NDArray[np.bool_]:
        return np.asarray(ratios) >= self.threshold

    def applied_to(self, backend: Backend) -> Backend:
        """`backend` with this calibration's mean, provided that it gives the fitted scores."""
        if backend.fingerprint() != self.backend:
            raise UserError(
                "The calibration was fitted to scores from another back end. Give the "
                "--transform, --plda and --cohort that it was fitted with, or calibrate again."
            )
        if backend.mean is not None and not self._has_mean(backend.mean):
            raise UserError("The calibration was fitted with another mean. Leave out --mean.")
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


def read_calibration(path: Path) -> Calibration:
    return Calibration.from_json(read_versioned(path, FORMAT_VERSION), str(path))


def write_calibration(path: Path, calibration: Calibration) -> None:
    write_versioned(path, FORMAT_VERSION, calibration.to_json())


def quality_measures(
    vectors: NDArray, seconds: NDArray | None, enrol: NDArray, test: NDArray
) -> dict[str, tuple[NDArray, NDArray]]:
    """The measures at hand for both sides of each trial; `enrol` and `test` index the rows."""
    per_row = {"magnitude": np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), "duration": seconds}
    return {name: (row[enrol], row[test]) for name, row in per_row.items() if row is not None}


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
