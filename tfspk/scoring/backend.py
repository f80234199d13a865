"""The back end: every step from a pair of embeddings to its score.

They are centring, LDA, length normalisation, a cosine or PLDA, and S-norm. Pairs are scored in
chunks, so that memory does not grow with the trial list.
"""

import hashlib
import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.embeddings import Embeddings, read_embeddings
from tfspk.scoring.kaldi_objects import read_object
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)

# Small enough for both sides of a chunk to stay in the processor's cache.
_PAIRS_IN_A_CHUNK = 512
_COHORT_SCORES_IN_A_CHUNK = 8_000_000
_LEAST_COHORT_SPREAD = 1e-6
# The average of well-centred unit vectors from several speakers is much shorter than this.
_UNCENTRED_LENGTH = 0.7


@dataclass(frozen=True, eq=False)
class Plda:
    """Two-covariance PLDA as Kaldi has it, for vectors of length `sqrt(size)`.

    Attributes:
        mean: `[size]`.
        transform: `[size, size]`. After it, one speaker's vectors have unit covariance.
        psi: `[size]`, the variance between speakers along each transformed axis.
    """

    mean: NDArray[np.float64]
    transform: NDArray[np.float64]
    psi: NDArray[np.float64]

    def factors(
        self, enrol: NDArray, clip_counts: NDArray, test: NDArray
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Rows whose dot products are log-likelihood ratios, so PLDA costs what a cosine does.

        Args:
            enrol: `[speakers, size]` of length 1.
            clip_counts: `[speakers]`, how many clips each is the average of.
            test: `[clips, size]` of length 1.
        """
        distinct, kind = np.unique(clip_counts, return_inverse=True)
        counts, size = distinct[:, None], len(self.psi)
        # Given an enrolment e, the same speaker's test vector is N(shrink * e, same).
        shrink = counts * self.psi / (counts * self.psi + 1)
        same, other = 1 + self.psi / (counts * self.psi + 1), 1 + self.psi

        # Columns: the cross term, the enrolment's own term, the test's own term for each count.
        left = np.zeros((len(enrol), size + 1 + len(distinct)), dtype=np.float32)
        for number, count in enumerate(distinct):
            rows = kind == number
            whitened = self._whitened(enrol[rows], count)
            left[rows, :size] = whitened * (shrink / same)[number].astype(np.float32)
            spread = np.square(whitened) @ (shrink**2 / same)[number].astype(np.float32)
            left[rows, size] = (np.log(other / same[number]).sum() - spread) / 2
            left[rows, size + 1 + number] = 1
        whitened = self._whitened(test, 1)
        own = np.square(whitened) @ ((1 / other - 1 / same) / 2).T.astype(np.float32)
        return left, np.hstack([whitened, np.ones_like(whitened[:, :1]), own])

    def check_size(self, size: int) -> None:
        if size != len(self.psi):
            raise UserError(
                f"The PLDA model takes {len(self.psi)} values and is given {size}. "
                "Pass the `mean` and `transform` that it was trained with."
            )

    def _whitened(self, unit: NDArray, count: int) -> NDArray[np.float32]:
        """Transformed, then scaled to the length that the model expects of such an average."""
        size = len(self.psi)
        self.check_size(unit.shape[1])
        whitened = unit.astype(np.float32, copy=False) @ self.transform.T.astype(np.float32)
        whitened -= self.transform @ self.mean / math.sqrt(size)
        spread = np.square(whitened) @ (1 / (self.psi + 1 / count)).astype(np.float32)
        whitened *= np.sqrt(size / np.where(spread > 0, spread, 1))[:, None]
        return whitened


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
                f"{len(self.cohort)}. Give a larger `cohort` or `cohort_top`."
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
            log.warning("The embeddings lie far from the PLDA model's mean. Is `mean` missing?")


def project(vectors: NDArray, mean: NDArray | None, transform: NDArray | None) -> NDArray:
    """`[count, size]` vectors centred, transformed and scaled to length 1, in their precision."""
    size = vectors.shape[1]
    if mean is not None:
        if len(mean) != size:
            raise UserError(
                f"The mean has {len(mean)} values and the embeddings have {size}. "
                "Use a mean made from the same model's embeddings."
            )
        vectors = vectors - mean.astype(vectors.dtype)
    if transform is not None:
        if transform.shape[1] not in (size, size + 1):
            raise UserError(
                f"The transform has {transform.shape[1]} columns and the embeddings have {size} "
                "values. Use a transform trained on the same model's embeddings."
            )
        transform = transform.astype(vectors.dtype)
        vectors = vectors @ transform[:, :size].T
        if transform.shape[1] > size:
            vectors += transform[:, size]
    return unit_length(vectors)


def mean_of(vectors: NDArray) -> NDArray[np.float64]:
    return vectors.mean(axis=0, dtype=np.float64)


def cosine_scores(embeddings: Embeddings, trials: Trials) -> NDArray[np.float32]:
    """`[trials]` cosines. An all-zero embedding scores 0 against anything."""
    unit = unit_length(embeddings.vectors[trials.rows_in(embeddings.ids, "The embedding table")])
    return paired_products(unit, unit, trials.enrol, trials.test)


def unit_length(vectors: NDArray) -> NDArray:
    """Each row of `[count, size]` scaled to length 1; rows of zeros stay."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return vectors / np.where(lengths > 0, lengths, 1).astype(vectors.dtype)[:, None]


def paired_products(
    left: NDArray, right: NDArray, left_rows: NDArray, right_rows: NDArray
) -> NDArray:
    """`[pairs]`, the dot product of `left[left_rows[i]]` and `right[right_rows[i]]`."""
    products = np.empty(len(left_rows), dtype=np.result_type(left, right))
    for start in range(0, len(products), _PAIRS_IN_A_CHUNK):
        chunk = slice(start, start + _PAIRS_IN_A_CHUNK)
        products[chunk] = np.einsum("ij,ij->i", left[left_rows[chunk]], right[right_rows[chunk]])
    return products


def read_mean(path: Path) -> NDArray[np.float64]:
    """`[size]`: a Kaldi vector, or the mean of the embeddings in an .npz, .ark or .scp file."""
    if path.suffix.lower() in (".npz", ".ark", ".scp"):
        return mean_of(read_embeddings(path).vectors)
    return read_object(path, [1], "a mean vector")[0]


def read_transform(path: Path) -> NDArray[np.float64]:
    """`[new size, size]`, or `[new size, size + 1]` with an offset in the last column."""
    return read_object(path, [2], "a transform")[0]


def read_plda(path: Path) -> Plda:
    """Reads what `ivector-compute-plda` or `train_backend` wrote, binary or text."""
    mean, transform, psi = read_object(path, ["<Plda>", 1, 2, 1, "</Plda>"], "a PLDA model")
    if transform.shape != (len(mean), len(mean)) or psi.shape != mean.shape or psi.min() < 0:
        raise UserError(
            f"{path} is damaged: it has a mean of {len(mean)} values, a {transform.shape} "
            f"transform and {len(psi)} variances, the least {psi.min():g}. Train it again."
        )
    return Plda(mean, transform, psi)
