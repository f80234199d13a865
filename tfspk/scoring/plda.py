"""Two-covariance PLDA in Kaldi's parameterisation: scoring and its file."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.kaldi_objects import read_object, write_object


@dataclass(frozen=True, eq=False)
class Plda:
    """A model of vectors of length `sqrt(size)`, as `ivector-normalize-length` leaves them.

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
                "Pass the --mean and --transform that it was trained with."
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


def read_plda(path: Path) -> Plda:
    """Reads what `ivector-compute-plda` or `write_plda` wrote, binary or text."""
    mean, transform, psi = read_object(path, ["<Plda>", 1, 2, 1, "</Plda>"], "a PLDA model")
    if transform.shape != (len(mean), len(mean)) or psi.shape != mean.shape or psi.min() < 0:
        raise UserError(
            f"{path} is damaged: it has a mean of {len(mean)} values, a {transform.shape} "
            f"transform and {len(psi)} variances, the least {psi.min():g}. Train it again."
        )
    return Plda(mean, transform, psi)


def write_plda(path: Path, plda: Plda, text: bool = False) -> None:
    write_object(path, ["<Plda>", plda.mean, plda.transform, plda.psi, "</Plda>"], text)
