"""What `--init-from` can name. No TensorFlow until the weights are read."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from tfspk.base.errors import UserError
from tfspk.experiment.card import Card
from tfspk.experiment.source import StoredModel

if TYPE_CHECKING:
    from tfspk.experiment.tensors import Arrays


class Start(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def card(self) -> Card | None:
        """None for weights from outside tfspk."""

    def read_weights(self) -> tuple[Arrays, str]:
        """The weights under tfspk's names, and words for where they are from."""


def open_start(path: str | Path, checkpoint: str | int | None = None) -> Start:
    """`path` is a run, an export, or a ResNet's `.npz` file."""
    if Path(path).suffix.lower() == ".npz" and not Path(path).is_dir():
        from tfspk.training.tensorpack import TensorpackResnet  # Late, since it needs NumPy.

        if checkpoint is not None:
            raise UserError(f"{path} is one set of weights. Drop --checkpoint.")
        return TensorpackResnet.open(Path(path))
    stored = StoredModel.open(path, checkpoint)
    stored.require_weights("--init-from")
    return stored
