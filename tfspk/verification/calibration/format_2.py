"""The cohort of a calibration in format 2, which normalises scores by adaptive S-norm alone."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tfspk.scoring.backend import s_norm, top_statistics, unit_length

_TOP, _ROWS_AT_ONCE, _LEAST_SPREAD = 50, 1024, 1e-4


@dataclass(frozen=True)
class SNormCohort:
    """`stored` has the name and the base64 text of each of its arrays of 16-bit floats."""

    method = "adaptive S-norm"

    stored: tuple[tuple[str, str], ...]

    def __post_init__(self) -> None:
        if len(self) < 6 or not np.isfinite(self.vectors).all():
            raise ValueError("its cohort is damaged")

    def __len__(self) -> int:
        return len(self.speakers)

    @cached_property
    def speakers(self) -> NDArray[np.float32]:
        return self._array("speakers")

    @cached_property
    def vectors(self) -> NDArray[np.float32]:
        return self._array("vectors").reshape(len(self), -1)

    def describe(self, vectors: NDArray, seconds: NDArray) -> NDArray:
        """`[clips, 2]`: the mean and spread of each clip's top scores, less the closest speaker."""
        found = []
        for first in range(0, len(vectors), _ROWS_AT_ONCE):
            scores = (
                unit_length(vectors[first : first + _ROWS_AT_ONCE].astype(np.float32))
                @ self.vectors.T
            )
            scores[self.speakers[scores.argmax(axis=1), None] == self.speakers] = -1
            found.append(top_statistics(scores, min(_TOP, len(self) // 3)))
        return np.concatenate(found)

    def normalised(self, cosines: NDArray, first: NDArray, second: NDArray) -> NDArray:
        return s_norm(cosines, first, second, _LEAST_SPREAD)

    def to_json(self) -> dict[str, str]:
        return dict(self.stored)

    def _array(self, name: str) -> NDArray[np.float32]:
        content = base64.b64decode(self.to_json().get(name, ""), validate=True)
        return np.frombuffer(content, "<f2").astype(np.float32)
