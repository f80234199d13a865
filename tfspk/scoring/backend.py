"""The back end: every step from a pair of embeddings to its score."""

import hashlib
import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.cosine import paired_products
from tfspk.scoring.plda import Plda
from tfspk.scoring.projection import project
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)

_COHORT_SCORES_IN_A_CHUNK = 8_000_000
_LEAST_COHORT_SPREAD = 1e-6
# The average of well-centred unit vectors from several speakers is much shorter than this.
_UNCENTRED_LENGTH = 0.7


@dataclass(frozen=True, eq=False)
class Backend:
    """Each part is optional; with none, a score is a plain cosine.

    Attributes:
        mean: `[size]`, subtracted first.
        transform: `[new size, size]`, or with one more column for an offset.
        plda: Takes the place of the cosine.
        cohort: `[count, size]` raw embeddings of other speakers, for adaptive S-norm.
        cohort_top: How many of each side's closest cohort members set its scale.
    """

    mean: NDArray[np.float64] | None = None
    transform: NDArray[np.float64] | None = None
    plda: Plda | None = None
    cohort: NDArray[np.float32] | None = None
    cohort_top: int = 300

    def __post_init__(self) -> None:
        if self.cohort is not None and min(len(self.cohort), self.cohort_top) < 2:
            raise UserError(
                f"S-norm needs at least 2 cohort scores, and has the top {self.cohort_top} of "
                f"{len(self.cohort)}. Give a larger --cohort or --cohort-top."
            )

    @property
    def gives_ratios(self) -> bool:
        """Whether scores are log-likelihood ratios."""
        return self.plda is not None and self.cohort is None

    @property
    def name(self) -> str:
        steps = [
            ("centred", self.mean),
            ("LDA", self.transform),
            ("cosine" if self.plda is None else "PLDA", True),
            ("adaptive S-norm", self.cohort),
        ]
        return ", ".join(name for name, part in steps if part is not None)

    def fingerprint(self) -> str | None:
        """Tells apart the steps after centring; None when they are a cosine alone."""
        parts: list[NDArray] = [] if self.transform is None else [self.transform]
        if self.plda is not None:
            parts += [self.plda.mean, self.plda.transform, self.plda.psi]
        if self.cohort is not None:
            parts += [self.cohort, np.array(min(self.cohort_top, len(self.cohort)))]
        digest = hashlib.sha256(b"".join(part.astype("<f4").tobytes() for part in parts))
        return digest.hexdigest()[:16] if parts else None

    def scores(self, vectors: NDArray, clip_counts: NDArray, trials: Trials) -> NDArray[np.float64]:
        """`[trials]` scores.

        Args:
            vectors: `[ids, size]`, the raw embedding of each of `trials.ids`.
            clip_counts: `[ids]`, how many clips each is the average of.
        """
        unit = project(vectors, self.mean, self.transform)
        left, right = self._factors(unit, clip_counts, unit)
        self._warn_if_uncentred(unit)
        scores = paired_products(left, right, trials.enrol, trials.test).astype(np.float64)
        if self.cohort is None:
            return scores
        if self.cohort.shape[1] != vectors.shape[1]:
            raise UserError(
                f"The cohort's embeddings have {self.cohort.shape[1]} values and the trials' have "
                f"{vectors.shape[1]}. Extract both with the same model."
            )
        # Both scorers are symmetric for single clips, so one pass serves both sides of a trial.
        cohort = project(self.cohort, self.mean, self.transform)
        centre, spread = self._closest_in(cohort, unit, clip_counts)
        sides = [(scores - centre[side]) / spread[side] for side in (trials.enrol, trials.test)]
        return (sides[0] + sides[1]) / 2

    def _factors(self, enrol: NDArray, counts: NDArray, test: NDArray) -> tuple[NDArray, NDArray]:
        return (enrol, test) if self.plda is None else self.plda.factors(enrol, counts, test)

    def _closest_in(
        self, cohort: NDArray, unit: NDArray, clip_counts: NDArray
    ) -> tuple[NDArray, NDArray]:
        """The mean and standard deviation of each vector's highest cohort scores."""
        left, right = self._factors(unit, clip_counts, cohort)
        top = min(self.cohort_top, len(cohort))
        centre, spread = np.empty((2, len(unit)))
        step = max(_COHORT_SCORES_IN_A_CHUNK // len(cohort), 1)
        for start in range(0, len(unit), step):
            chunk = slice(start, start + step)
            closest = np.partition(left[chunk] @ right.T, -top, axis=1)[:, -top:]
            centre[chunk], spread[chunk] = closest.mean(axis=1), closest.std(axis=1)
        return centre, np.maximum(spread, _LEAST_COHORT_SPREAD)

    def _warn_if_uncentred(self, unit: NDArray) -> None:
        if self.mean is not None or self.plda is None or len(unit) < 20:
            return
        expected = self.plda.mean / np.sqrt(unit.shape[1])
        if np.linalg.norm(unit.mean(axis=0) - expected) > _UNCENTRED_LENGTH:
            log.warning("The embeddings lie far from the PLDA model's mean. Is --mean missing?")
