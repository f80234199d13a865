"""Training, adapting and calibrating a back end. LDA and PLDA take the estimates Kaldi uses."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy import linalg
from numpy.typing import NDArray
from typing_extensions import Unpack

from tfspk.base.errors import UserError
from tfspk.base.files import check_outputs, refuse_existing, replacing, write_failures_named
from tfspk.evaluation.score import (
    BackendArguments,
    File,
    check_keywords,
    name_of,
    opened,
    read_options,
)
from tfspk.scoring.backend import Backend, Plda, mean_of, project
from tfspk.scoring.clip_facts import read_speakers
from tfspk.scoring.embeddings import Embeddings, read_embeddings
from tfspk.scoring.kaldi_objects import encode_object
from tfspk.scoring.speakers import group_means, numbered, speakers_of
from tfspk.scoring.trials import Trials, read_trials
from tfspk.verification.calibration.calibration import Calibration, write_calibration
from tfspk.verification.calibration.fitting import check_fit, fit_calibration

_FILES = {"mean": "mean.vec", "transform": "transform.mat", "plda": "plda"}
_LARGEST_DEFAULT_LDA = 200
_EM_ITERATIONS = 10
# Of the largest eigenvalue: keeps LDA finite where embeddings never vary, as a dead unit does.
_COVARIANCE_FLOOR = 1e-6


@dataclass(frozen=True, eq=False)
class FittedBackend:
    """Attributes:
    backend: For the argument `backend` of `score` and `evaluate`.
    embeddings: How many it was fitted to.
    speakers: Of how many speakers. None after adapting, which uses no labels.
    files: What was written, by the name of the argument that takes it.
    """

    backend: Backend
    embeddings: int
    speakers: int | None
    files: Mapping[str, Path]


def train_backend(
    embeddings: File | Embeddings,
    output: File | None = None,
    *,
    speakers: File | Mapping[str, str] | None = None,
    lda_size: int | None = None,
    text: bool = False,
    overwrite: bool = False,
) -> FittedBackend:
    """Trains a mean, an LDA and a PLDA model, as `tfspk-backend train` does.

    Args:
        output: The folder for mean.vec, transform.mat and plda.
        speakers: Each clip's speaker. By default, the first folder of its id.
        lda_size: The dimensions kept; by default as many as the data supports, up to 200.
            0 makes the transform an identity.
        text: Whether to write Kaldi's text form, not its binary one.
        overwrite: Whether to replace files of those names.
    """
    _check_folder(output, _FILES, overwrite)
    table = opened(embeddings, read_embeddings)
    names = speakers_of(table.ids, opened(speakers, read_speakers))
    backend = fit_backend(table.vectors, numbered(names), lda_size)
    return FittedBackend(backend, len(table), len(set(names)), write_backend(output, backend, text))


def adapt_backend(
    embeddings: File | Embeddings,
    output: File | None = None,
    *,
    backend: Backend | None = None,
    transform: File | None = None,
    plda: File | None = None,
    within_share: float = 0.3,
    between_share: float = 0.7,
    text: bool = False,
    overwrite: bool = False,
) -> FittedBackend:
    """Moves a back end to the domain of unlabelled embeddings, as `tfspk-backend adapt` does.

    The mean becomes theirs. Where they vary more than the PLDA model expects, the two shares of
    the excess go to its within-speaker and between-speaker covariances, as in `ivector-adapt-plda`.

    Args:
        output, text, overwrite: As in `train_backend`.
        backend: What `train_backend` made; or give its files as `transform` and `plda`.
    """
    original = read_options({"backend": backend, "transform": transform, "plda": plda}).backend
    parts = [
        "mean",
        *(part for part in ("transform", "plda") if getattr(original, part) is not None),
    ]
    _check_folder(output, parts, overwrite)
    vectors = opened(embeddings, read_embeddings).vectors
    adapted = _adapted(original, vectors, within_share, between_share)
    return FittedBackend(adapted, len(vectors), None, write_backend(output, adapted, text))


def calibrate_backend(
    embeddings: File | Embeddings,
    trials: File | Trials,
    output: File | None = None,
    *,
    far: float = 0.01,
    quality: str | Sequence[str] = (),
    **arguments: Unpack[BackendArguments],
) -> Calibration:
    """Fits likelihood ratios and a threshold, as `tfspk-backend calibrate` does.

    Args:
        output: The JSON file to write, for the argument `calibration` of `score`.
        far: The false-accept rate to set the threshold for.
        quality: "duration", "magnitude" or both, as further terms of the ratio.
        arguments: The back end, the enrolment and the clips' facts, as `score` takes them.
    """
    check_keywords("calibrate_backend", arguments, BackendArguments)
    files = {"embeddings": embeddings, "trials": trials, "output": output, **arguments}
    check_outputs(files, "output")
    measures = check_fit(far, quality)
    options = read_options(arguments)
    calibration = fit_calibration(
        opened(embeddings, read_embeddings),
        opened(trials, read_trials),
        far,
        quality=measures,
        facts=options.facts,
        backend=options.backend,
        enrolment=options.enrolment,
        enrol_by=options.enrol_by,
        where=name_of(embeddings, "The embedding table"),
    )
    if output is not None:
        write_calibration(Path(output).expanduser(), calibration)
    return calibration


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


def _adapted(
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


def _check_folder(folder: File | None, parts: Iterable[str], overwrite: bool) -> None:
    if folder is not None:
        files = [Path(folder).expanduser() / _FILES[part] for part in parts]
        check_outputs({"output": files}, "output")
        refuse_existing(files, overwrite)


def write_backend(folder: File | None, backend: Backend, text: bool = False) -> dict[str, Path]:
    """Writes all of the parts or none, as Kaldi names and stores them. Returns each one's path."""
    if folder is None:
        return {}
    parts: dict[str, list[str | NDArray]] = {}
    if backend.mean is not None:
        parts["mean"] = [backend.mean.astype(np.float32)]
    if backend.transform is not None:
        parts["transform"] = [backend.transform.astype(np.float32)]
    if (plda := backend.plda) is not None:
        parts["plda"] = ["<Plda>", plda.mean, plda.transform, plda.psi, "</Plda>"]
    folder = Path(folder).expanduser()
    written = {part: folder / _FILES[part] for part in parts}
    with write_failures_named(folder, folder), ExitStack() as stack:
        for part, content in parts.items():
            stack.enter_context(replacing(written[part])).write_bytes(encode_object(content, text))
    return written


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
