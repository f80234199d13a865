"""Train, measure and export speaker models with TensorFlow 2 and Keras 3.

The names here are the whole public API. TensorFlow is imported only once one of them needs it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Literal

from tfspk.base.errors import UserError

if TYPE_CHECKING:
    from tfspk.loading import LoadedModel as Model
    from tfspk.training.trainer import TrainedRun

__version__ = "0.1.0"
__all__ = ["UserError", "load", "train"]

_Path = str | PathLike[str]


def train(
    params: _Path | Mapping[str, Any],
    data: _Path | Sequence[_Path] | None = None,
    *,
    valid: _Path | None = None,
    trials: _Path | None = None,
    run: _Path | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    case: str | None = None,
    replicas: int | None = None,
    gpus: Sequence[int] | None = None,
    restart: bool = False,
    init_from: _Path | None = None,
    checkpoint: str | int | None = None,
    weights: Sequence[float] | None = None,
    same_names: Literal["merge", "separate"] | None = None,
    allow_commands: bool = False,
    data_service: str | None = None,
    profile: bool = False,
) -> TrainedRun:
    """Trains or resumes a run, as `tfspk-train` does with the flags of the same names.

    Args:
        params: A recipe's name, a parameter file, or its content.
        data: One corpus or several. None is the demo corpus.
        overrides: As `--set`: `{"train.max_epochs": 3}` or `["train.max_epochs=3"]`.
    """
    from tfspk.base.terminal import show_logs
    from tfspk.training.data import open_data
    from tfspk.training.distributed.cluster import Cluster, Devices
    from tfspk.training.request import make_request
    from tfspk.training.sources import DataSources
    from tfspk.training.start import open_start

    def text(path: _Path | None) -> str | None:
        return None if path is None else fspath(path)

    show_logs()
    corpora = [
        fspath(each) for each in ([data] if isinstance(data, str | PathLike) else data or ())
    ]
    sources = DataSources(
        corpora, text(valid), text(trials), weights, same_names, allow_commands, data_service
    )
    start = None if init_from is None else open_start(fspath(init_from), checkpoint)
    recipe = params if isinstance(params, Mapping) else fspath(params)
    devices = Devices(replicas, gpus, Cluster.from_environment())
    request = make_request(
        recipe, overrides, sources, text(run), start, devices, restart, case, profile
    )
    opened = open_data(request.params, sources)

    from tfspk.training import trainer

    return trainer.train(request, opened)


def load(
    model: _Path,
    *,
    checkpoint: str | int | None = None,
    node: str | None = None,
    vad: bool | None = None,
    chunk_size: int = 2000,
) -> Model:
    """Opens a run or an export, to embed, verify, identify or label recordings.

    Args:
        checkpoint: Of a run: "best" (the default), "last", a step, "average" or "average:N".
        node: The layer to take as the embedding, if not the recipe's `embedding.node`.
        vad: Whether to cut out pauses before embedding. By default, as in the calibration.
        chunk_size: In frames. A longer clip is run in overlapping chunks.
    """
    from dataclasses import replace

    from tfspk.artifacts.stored import StoredModel
    from tfspk.runtime.settings import Settings

    settings = Settings(chunk_size=chunk_size, vad=vad)
    stored = StoredModel.open(fspath(model), checkpoint)

    from tfspk.exporting.networks import embedder_for
    from tfspk.loading import LoadedModel as Model
    from tfspk.runtime.verifier import Verifier

    return Model(Verifier(stored, replace(embedder_for(stored, node), settings=settings)))
