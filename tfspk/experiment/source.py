"""Finds a model's description and weights, whether it is a run or an export."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfspk.base.errors import UserError
from tfspk.experiment.card import PARAMS, Card
from tfspk.experiment.run import RunFolder

if TYPE_CHECKING:
    from tfspk.experiment.tensors import Arrays

EXPORT_CARD = "assets.extra"  # The SavedModel's place for files that TensorFlow does not read.


@dataclass(frozen=True)
class StoredModel:
    """Opening one reads its card only, and does not import TensorFlow."""

    path: Path
    card: Card
    is_export: bool
    checkpoint: str | int | None = None

    @classmethod
    def open(cls, path: str | Path, checkpoint: str | int | None = None) -> "StoredModel":
        """`path` is a run, an export, or a folder of numbered exports, whose newest is taken."""
        path = Path(path)
        if not is_export(path) and RunFolder(path).exists():
            return cls(path, Card.read(path), False, checkpoint)
        export = path if is_export(path) else next(reversed(export_versions(path)), None)
        if export is None:
            found = f"it has no {PARAMS}" if path.exists() else "there is no such folder"
            raise UserError(f"{path} is neither a tfspk run nor an export: {found}.")
        if checkpoint is not None:
            raise UserError(f"{path} is an export, with one set of weights. Drop --checkpoint.")
        return cls(export, Card.read(export / EXPORT_CARD), True)

    def read_weights(self) -> tuple["Arrays", str]:
        """The weights by name, and words for where they are from."""
        from tfspk.experiment.checkpoints import WEIGHTS, read_weights
        from tfspk.experiment.tensors import read_arrays

        if self.is_export:
            return read_arrays(self.path / "variables" / "variables", WEIGHTS), str(self.path)
        weights, name = read_weights(RunFolder(self.path).checkpoints, self.checkpoint)
        return weights, f"{self.path} at {name}"


def is_export(path: Path) -> bool:
    return (path / EXPORT_CARD / PARAMS).is_file()


def export_versions(folder: Path) -> list[Path]:
    """The numbered exports in a folder, oldest first, as TensorFlow Serving sees them."""
    numbered = [each for each in folder.glob("*") if each.name.isdecimal() and is_export(each)]
    return sorted(numbered, key=lambda each: int(each.name))
