"""The jobs of `tfspk-backend`: training, adapting and calibrating a back end."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from tfspk.base.arguments import File, check_keywords, name_of, opened
from tfspk.base.files import check_outputs, refuse_existing, replacing, write_failures_named
from tfspk.evaluation.score import BackendArguments, read_options
from tfspk.scoring.backend import Backend
from tfspk.scoring.backend_training import adapted_backend, fit_backend
from tfspk.scoring.clip_facts import read_speakers
from tfspk.scoring.embeddings import Embeddings, read_embeddings
from tfspk.scoring.kaldi_objects import encode_object
from tfspk.scoring.speakers import numbered, speakers_of
from tfspk.scoring.trials import Trials, read_trials
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.calibration.fitting import check_fit, fit_calibration

_FILES = {"mean": "mean.vec", "transform": "transform.mat", "plda": "plda"}


@dataclass(frozen=True, eq=False)
class FittedBackend:
    """A trained or adapted back end.

    Attributes:
        backend: What to give `score` or `evaluate` as their argument `backend`.
        embeddings, speakers: How many it was fitted to. Adapting uses no speakers, and gives None.
        files: The files that were written, by the name of the argument of `score` that takes them.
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
        lda_size: How many dimensions to keep. By default, as many as the data supports, up to 200.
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
        backend: The back end that `train_backend` made. Or give its files, `transform` and `plda`.
    """
    original = read_options({"backend": backend, "transform": transform, "plda": plda}).backend
    kept = [part for part in ("transform", "plda") if getattr(original, part) is not None]
    _check_folder(output, ["mean", *kept], overwrite)
    vectors = opened(embeddings, read_embeddings).vectors
    adapted = adapted_backend(original, vectors, within_share, between_share)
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
        calibration.write(Path(output).expanduser())
    return calibration


def _check_folder(folder: File | None, parts: Iterable[str], overwrite: bool) -> None:
    if folder is not None:
        files = [Path(folder).expanduser() / _FILES[part] for part in parts]
        check_outputs({"output": files}, "output")
        refuse_existing(files, overwrite)


def write_backend(folder: File | None, backend: Backend, text: bool = False) -> dict[str, Path]:
    """Writes all of the parts or none, under Kaldi's names and in its formats. Gives the paths."""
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
