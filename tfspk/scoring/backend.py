"""The back end: every step from a pair of embeddings to its score.

The steps are centring, LDA, length normalisation, a cosine or PLDA, and S-norm. Pairs are scored
in chunks, so that memory does not grow with the trial list.
"""

import hashlib
import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfspk.scoring.embeddings import read_embeddings
from tfspk.scoring.errors import malformed, not_enough_data, wrong_model
from tfspk.scoring.kaldi_objects import read_object
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)

# Small enough for both sides of a chunk to stay in the processor's cache.
_PAIRS_IN_A_CHUNK = 512
_COHORT_SCORES_IN_A_CHUNK = 8_000_000
# The average of well-centred unit vectors from several speakers is much shorter than this.
_UNCENTRED_LENGTH = 0.7


@dataclass(frozen=True, eq=False)
class Plda:
    """Two-covariance PLDA as Kaldi has it, for vectors of length `sqrt(size)`."""

    mean: NDArray[np.float64]  # [size]
    transform: NDArray[np.float64]  # [size, size]. It whitens the within-speaker covariance.
    psi: NDArray[np.float64]  # [size], the between-speaker variance along each transformed axis.

    def factors(
        self, enrol: NDArray, clip_counts: NDArray, test: NDArray
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Rows whose dot products are log-likelihood ratios, so PLDA costs what a cosine does.

        `enrol` is `[speakers, size]` and `test` is `[clips, size]`, both of length 1.
        `clip_counts` says how many clips each enrolment is the average of.
        """
        distinct, count_index = np.unique(clip_counts, return_inverse=True)
        counts, size = distinct[:, None], len(self.psi)
        # Given an enrolment e, the same speaker's test vector is N(shrink * e, same), and another
        # speaker's is N(0, other).
        shrink = counts * self.psi / (counts * self.psi + 1)
        same, other = 1 + self.psi / (counts * self.psi + 1), 1 + self.psi

        # The columns hold the cross term, the enrolment's term, and the test's term for each count.
        left = np.zeros((len(enrol), size + 1 + len(distinct)), dtype=np.float32)
        for index, count in enumerate(distinct):
            rows = count_index == index
            whitened = self._whitened(enrol[rows], count)
            left[rows, :size] = whitened * (shrink / same)[index].astype(np.float32)
            distance = np.square(whitened) @ (shrink**2 / same)[index].astype(np.float32)
            left[rows, size] = (np.log(other / same[index]).sum() - distance) / 2
            left[rows, size + 1 + index] = 1
        whitened = self._whitened(test, 1)
        test_terms = np.square(whitened) @ ((1 / other - 1 / same) / 2).T.astype(np.float32)
        return left, np.hstack([whitened, np.ones_like(whitened[:, :1]), test_terms])

    def check_size(self, size: int) -> None:
        if size != len(self.psi):
            cause = f"The PLDA model takes {len(self.psi)} values and is given {size}."
            raise wrong_model(cause, "Pass the `mean` and `transform` that it was trained with.")

    def _whitened(self, unit: NDArray, count: int) -> NDArray[np.float32]:
        """Transforms averages of `count` clips, and gives them the length that PLDA expects."""
        size = len(self.psi)
        self.check_size(unit.shape[1])
        whitened = unit.astype(np.float32, copy=False) @ self.transform.T.astype(np.float32)
        whitened -= self.transform @ self.mean / math.sqrt(size)
        distance = np.square(whitened) @ (1 / (self.psi + 1 / count)).astype(np.float32)
        whitened *= np.sqrt(size / np.where(distance > 0, distance, 1))[:, None]
        return whitened


@dataclass(frozen=True, eq=False)
class Backend:
    """The steps from embeddings to scores. Each is optional; with none, a score is a cosine."""

    mean: NDArray[np.float64] | None = None  # [size], subtracted first.
    transform: NDArray[np.float64] | None = None  # [new size, size]; a further column is an offset.
    plda: Plda | None = None  # It takes the place of the cosine.
    cohort: NDArray[np.float32] | None = None  # [count, size] raw embeddings, for adaptive S-norm.
    cohort_top: int = 300  # How many of each side's highest cohort scores S-norm uses.

    def __post_init__(self) -> None:
        if self.cohort is not None and min(len(self.cohort), self.cohort_top) < 2:
            found = f"the top {self.cohort_top} of {len(self.cohort)}"
            cause = f"S-norm needs at least 2 cohort scores, and has {found}."
            raise not_enough_data(cause, "Give a larger `cohort` or `cohort_top`.")

    @property
    def name(self) -> str:
        steps = {"centred": self.mean, "LDA": self.transform}
        names = [name for name, step in steps.items() if step is not None]
        names.append("cosine" if self.plda is None else "PLDA")
        return ", ".join(names if self.cohort is None else [*names, "adaptive S-norm"])

    def fingerprint(self) -> str | None:
        """A hash of the steps after centring, or None when they are a cosine alone."""
        parts: list[NDArray] = [] if self.transform is None else [self.transform]
        if self.plda is not None:
            parts += [self.plda.mean, self.plda.transform, self.plda.psi]
        if self.cohort is not None:
            parts += [self.cohort, np.array(min(self.cohort_top, len(self.cohort)))]
        digest = hashlib.sha256(b"".join(part.astype("<f4").tobytes() for part in parts))
        return digest.hexdigest()[:16] if parts else None

    def scores(self, vectors: NDArray, clip_counts: NDArray, trials: Trials) -> NDArray[np.float64]:
        """`[trials]` scores, from the raw embedding of each of `trials.ids`, `[ids, size]`.

        `clip_counts` says how many clips each embedding is the average of.
        """
        unit = project(vectors, self.mean, self.transform)
        left, right = self._factors(unit, clip_counts, unit)
        self._warn_if_uncentred(unit)
        scores = paired_products(left, right, trials.enrol, trials.test).astype(np.float64)
        if self.cohort is None:
            return scores
        if self.cohort.shape[1] != vectors.shape[1]:
            sizes = f"{self.cohort.shape[1]} values and the trials' have {vectors.shape[1]}"
            cause = f"The cohort's embeddings have {sizes}."
            raise wrong_model(cause, "Extract both with the same model.")
        # Both scorers are symmetric for single clips, so one pass serves both sides of a trial.
        cohort = project(self.cohort, self.mean, self.transform)
        left, right = self._factors(unit, clip_counts, cohort)
        step = max(_COHORT_SCORES_IN_A_CHUNK // len(cohort), 1)
        chunks = (left[start : start + step] @ right.T for start in range(0, len(left), step))
        statistics = np.vstack([top_statistics(chunk, self.cohort_top) for chunk in chunks])
        return s_norm(scores, statistics[trials.enrol], statistics[trials.test])

    def _factors(self, enrol: NDArray, counts: NDArray, test: NDArray) -> tuple[NDArray, NDArray]:
        return (enrol, test) if self.plda is None else self.plda.factors(enrol, counts, test)

    def _warn_if_uncentred(self, unit: NDArray) -> None:
        if self.mean is not None or self.plda is None or len(unit) < 20:
            return
        expected = self.plda.mean / np.sqrt(unit.shape[1])
        if np.linalg.norm(unit.mean(axis=0) - expected) > _UNCENTRED_LENGTH:
            log.warning("The embeddings lie far from the PLDA model's mean. Is `mean` missing?")


def top_statistics(cohort_scores: NDArray, top: int) -> NDArray[np.float64]:
    """`[rows, 2]`: the mean and standard deviation of the `top` highest scores of each row."""
    top = min(top, cohort_scores.shape[1])
    highest = np.partition(cohort_scores, -top, axis=1)[:, -top:].astype(np.float64)
    return np.column_stack([highest.mean(axis=1), highest.std(axis=1)])


def s_norm(scores: ArrayLike, enrol: NDArray, test: NDArray, floor: float = 1e-6) -> NDArray:
    """Standardises scores by each side's `top_statistics`, `[..., 2]`, and averages the two.

    `floor` is the least standard deviation to divide by.
    """
    by_side = [(scores - side[..., 0]) / np.maximum(side[..., 1], floor) for side in (enrol, test)]
    return (by_side[0] + by_side[1]) / 2


def project(vectors: NDArray, mean: NDArray | None, transform: NDArray | None) -> NDArray:
    """`[count, size]` vectors centred, transformed and scaled to length 1, in their precision."""
    size = vectors.shape[1]
    if mean is not None:
        if len(mean) != size:
            cause = f"The mean has {len(mean)} values and the embeddings have {size}."
            raise wrong_model(cause, "Use a mean made from the same model's embeddings.")
        vectors = vectors - mean.astype(vectors.dtype)
    if transform is not None:
        columns = transform.shape[1]
        if columns not in (size, size + 1):
            cause = f"The transform has {columns} columns and the embeddings have {size} values."
            raise wrong_model(cause, "Use a transform trained on the same model's embeddings.")
        transform = transform.astype(vectors.dtype)
        vectors = vectors @ transform[:, :size].T
        if columns > size:
            vectors += transform[:, size]
    return unit_length(vectors)


def mean_of(vectors: NDArray) -> NDArray[np.float64]:
    return vectors.mean(axis=0, dtype=np.float64)


def unit_length(vectors: NDArray) -> NDArray:
    """Each row of `[count, size]` scaled to length 1. A row of zeros stays as it is."""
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
    return read_object(path, ["vector"], "a mean vector")[0]


def read_transform(path: Path) -> NDArray[np.float64]:
    """`[new size, size]`, or `[new size, size + 1]` with an offset in the last column."""
    return read_object(path, ["matrix"], "a transform")[0]


def read_plda(path: Path) -> Plda:
    """Reads what `ivector-compute-plda` or `train_backend` wrote, binary or text."""
    layout = ["<Plda>", "vector", "matrix", "vector", "</Plda>"]
    mean, transform, psi = read_object(path, layout, "a PLDA model")
    if transform.shape != (len(mean), len(mean)) or psi.shape != mean.shape or psi.min() < 0:
        cause = (
            f"{path} is damaged: it has a mean of {len(mean)} values, a {transform.shape} "
            f"transform and {len(psi)} variances, the least {psi.min():g}."
        )
        raise malformed(path, cause, "Train it again.")
    return Plda(mean, transform, psi)
