"""What `--init-from` can name. No TensorFlow until the weights are read."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError

if TYPE_CHECKING:
    from tfspk.exporting.weights import Arrays


class Start(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def card(self) -> Card | None:
        """None for weights from outside tfspk."""

    def read_weights(self) -> tuple[Arrays, str]:
        """The weights under tfspk's names, and words for where they are from."""


class _OwnModel:
    def __init__(self, stored: StoredModel) -> None:
        self._stored, self.path, self.card = stored, stored.path, stored.card

    def read_weights(self) -> tuple[Arrays, str]:
        from tfspk.exporting.weights import read_weights

        return read_weights(self._stored)


def open_start(path: str | Path, checkpoint: str | int | None = None) -> Start:
    """`path` is a run, an export, or a ResNet's `.npz` file."""
    if Path(path).suffix.lower() == ".npz" and not Path(path).is_dir():
        from tfspk.training.tensorpack import TensorpackResnet  # Late, since it needs NumPy.

        if checkpoint is not None:
            raise UserError(f"{path} is one set of weights. Drop --checkpoint.")
        return TensorpackResnet.open(Path(path))
    stored = StoredModel.open(path, checkpoint)
    stored.require_weights("--init-from")
    return _OwnModel(stored)
