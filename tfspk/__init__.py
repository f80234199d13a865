"""Train, measure and export speaker models with TensorFlow 2 and Keras 3.

The names here are the whole public API. TensorFlow is imported only once one of them needs it.
"""

from __future__ import annotations

from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from tfspk.base.errors import UserError

if TYPE_CHECKING:
    from tfspk.loading import LoadedModel as Model
    from tfspk.training.job import train

__version__ = "0.1.0"
__all__ = ["UserError", "load", "train"]

_Path = str | PathLike[str]


def __getattr__(name: str) -> Any:
    if name != "train":
        raise AttributeError(name)
    from tfspk.training.job import train

    return train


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
