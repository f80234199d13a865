"""Fits and adapts a back end. LDA and PLDA take the estimates that Kaldi uses."""

import math

import numpy as np
from numpy import linalg
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.backend import Backend, Plda, mean_of, project
from tfspk.scoring.speakers import group_means

_LARGEST_DEFAULT_LDA = 200
_EM_ITERATIONS = 10
# Of the largest eigenvalue: keeps LDA finite where embeddings never vary, as a dead unit does.
_COVARIANCE_FLOOR = 1e-6


def fit_backend(vectors: NDArray, speakers: NDArray, lda_size: int | None = None) -> Backend:
    """From `[count, size]` raw embeddings, and their speakers' `[count]` names or numbers."""
    names, labels = np.unique(speakers, return_inverse=True)
    size, repeats = vectors.shape[1], len(vectors) - len(names)
    if len(names) < 3 or repeats < size:
        raise UserError(
            f"Found {len(vectors):,} embeddings of {len(names):,} speakers. LDA and PLDA in "
            f"{size} dimensions need 3 speakers, and {size} clips beyond each speaker's first. "
            "Add data, or score by cosine with `mean` alone."
        )
    most = min(size, len(names) - 1)
    lda_size = min(most, _LARGEST_DEFAULT_LDA) if lda_size is None else lda_size
    if not 0 <= lda_size <= most:
        raise UserError(
            f"`lda_size` is {lda_size}. With {len(names):,} speakers and {size} values an "
            f"embedding, choose from 1 to {most}, or 0 for no LDA."
        )
    mean = mean_of(vectors)
    transform = train_lda(vectors - mean, labels, lda_size) if lda_size else np.eye(size)
    return Backend(mean, transform, train_plda(_plda_input(vectors, mean, transform), labels))


def adapted_backend(
    backend: Backend, vectors: NDArray, within_share: float, between_share: float
) -> Backend:
    if not all(0 <= share < math.inf for share in (within_share, between_share)):
        raise UserError(f"The shares are {within_share} and {between_share}. Give 0 or more.")
    mean, plda = mean_of(vectors), backend.plda
    if plda is None:
        return Backend(mean, backend.transform)
    points = _plda_input(vectors, mean, backend.transform)
    plda.check_size(points.shape[1])
    if len(points) <= points.shape[1]:
        raise UserError(
            f"Adapting PLDA in {points.shape[1]} dimensions needs more embeddings than that, "
            f"and there are {len(points)}. Add data, or leave out `plda` to adapt the mean alone."
        )
    back = linalg.inv(plda.transform)
    within, between = back @ back.T, (back * plda.psi) @ back.T
    # Measured around the old mean, so that a shift of the domain counts as variance too.
    ratios, axes = _joint_axes(_scatter(points - plda.mean) / len(points), within + between)
    directions = (within + between) @ axes
    excess = (directions * np.maximum(ratios - 1, 0)) @ directions.T
    within, between = within + within_share * excess, between + between_share * excess
    return Backend(mean, backend.transform, _diagonalised(mean_of(points), within, between))


def train_lda(centred: NDArray, labels: NDArray, size: int) -> NDArray[np.float64]:
    """`[size, old size]`: the axes that best separate speakers, with unit variance within one."""
    means, counts = group_means(centred, labels)
    between = _scatter(means, counts) / len(centred)
    variances, axes = linalg.eigh(_within_scatter(centred, means, counts) / len(centred))
    whiten = axes / np.sqrt(np.maximum(variances, _COVARIANCE_FLOOR * variances[-1]))
    _, rotation = linalg.eigh(whiten.T @ between @ whiten)
    return (whiten @ rotation[:, ::-1][:, :size]).T


def train_plda(points: NDArray, labels: NDArray) -> Plda:
    """Expectation-maximisation on `[count, size]` points with speaker numbers from 0."""
    means, counts = group_means(points, labels)
    scatter = _within_scatter(points, means, counts)
    mean = mean_of(means)
    within = between = np.eye(points.shape[1])
    for _ in range(_EM_ITERATIONS):
        # With both covariances diagonal, every speaker's posterior is one elementwise formula.
        plda = _diagonalised(mean, within, between)
        observed = (means - mean) @ plda.transform.T
        variance = plda.psi / (1 + counts[:, None] * plda.psi)
        voices = counts[:, None] * variance * observed
        back = linalg.inv(plda.transform)
        speaker_part = _scatter(voices) + np.diag(variance.sum(axis=0))
        session_part = _scatter(observed - voices, counts) + np.diag(counts @ variance)
        between = back @ speaker_part @ back.T / len(means)
        within = (scatter + back @ session_part @ back.T) / len(points)
    return _diagonalised(mean, within, between)


def _plda_input(vectors: NDArray, mean: NDArray, transform: NDArray | None) -> NDArray:
    unit = project(vectors, mean, transform).astype(np.float64)
    unit *= math.sqrt(unit.shape[1])
    return unit


def _diagonalised(mean: NDArray, within: NDArray, between: NDArray) -> Plda:
    try:
        psi, axes = _joint_axes(between, within)
    except linalg.LinAlgError as error:
        raise UserError(
            "The embeddings do not vary in every direction, so PLDA has no solution. "
            "Choose a smaller `lda_size`."
        ) from error
    return Plda(mean, axes.T[::-1].copy(), np.maximum(psi[::-1], 0))


def _joint_axes(spread: NDArray, unit: NDArray) -> tuple[NDArray, NDArray]:
    """The rising variances of `spread` along the axes (columns) that make `unit` an identity."""
    whiten = linalg.inv(linalg.cholesky(unit))
    variances, rotation = linalg.eigh(whiten @ spread @ whiten.T)
    return variances, whiten.T @ rotation


def _within_scatter(points: NDArray, means: NDArray, counts: NDArray) -> NDArray:
    total = _scatter(points)
    within = total - _scatter(means, counts)
    if np.trace(within) <= 1e-10 * np.trace(total):
        raise UserError("Each speaker's embeddings are all the same. Use different clips.")
    return within


def _scatter(rows: NDArray, weights: NDArray | None = None) -> NDArray:
    return (rows.T if weights is None else rows.T * weights) @ rows
