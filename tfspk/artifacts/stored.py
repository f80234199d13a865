"""Finds a model's description and weights, whether it is a run or an export."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tfspk.artifacts.card import INPUT, PARAMS, Card
from tfspk.artifacts.model_files import FileKind, kind_of, pack, packed_files, unpacked
from tfspk.base.errors import UserError, did_you_mean
from tfspk.base.files import replacing
from tfspk.base.remote import Mirror, url_of

CHECKPOINTS, EXPORTS = "checkpoints", "export"  # In a run's folder.
EXPORT_CARD = "assets.extra"  # The SavedModel's place for files that TensorFlow does not read.
CACHED_ONNX = "model.onnx"  # A cached model has this beside its weights, and no SavedModel graph.
_NOT_THE_MODEL = (".", "tensorboard/", "export/")


@dataclass(frozen=True)
class StoredModel:
    """A run or an export. Opening one reads only its card, and does not import TensorFlow."""

    path: Path  # Always local. For a model in an object store, it is the copy in `mirror`.
    card: Card
    is_export: bool
    checkpoint: str | int | None = None
    file_kind: FileKind | None = None  # For an ONNX or TFLite file, whose weights cannot be read.
    mirror: Mirror | None = None
    project: Path | None = None  # For a cached model, the project folder that has its calibration.

    @property
    def location(self) -> str:
        """Its path, or its URL in an object store."""
        return str(self.path) if self.mirror is None else self.mirror.in_store(str(self.path))

    @classmethod
    def open(cls, path: str | Path, checkpoint: str | int | None = None) -> "StoredModel":
        """`path` is a run, an export, or a folder of numbered exports, whose newest is taken."""
        if (url := url_of(path)) is None:
            return cls._open_local(Path(path).expanduser(), checkpoint)
        mirror = Mirror(url)
        mirror.pull(lambda name: not name.startswith(_NOT_THE_MODEL))
        try:
            return replace(cls._open_local(mirror.path, checkpoint), mirror=mirror)
        except UserError as error:
            cause, remedy = mirror.in_store(error.cause), mirror.in_store(error.remedy)
            raise UserError(cause, remedy, path=url, code=error.code) from error

    @classmethod
    def _open_local(cls, path: Path, checkpoint: str | int | None) -> "StoredModel":
        if path.is_dir():
            require_no_wildcards(path)
        if is_export(path):
            export = path
        elif is_run(path):
            return cls(path, Card.read(path), False, checkpoint)
        elif versions := export_versions(path):
            export = versions[-1]
        else:
            raise _not_a_model(path)
        if checkpoint is not None:
            cause = f"{path} is an export, with one set of weights."
            raise UserError(cause, "Drop `checkpoint`.", path=path, code="invalid_argument")
        if export.is_dir():
            return cls(export, Card.read(export / EXPORT_CARD), True)
        with unpacked(export) as folder:
            return cls(export, Card.read(folder), True, file_kind=kind_of(export))

    @property
    def light_graph(self) -> tuple[FileKind, Path] | None:
        """The format and path of a graph that runs without TensorFlow, if the model has one."""
        if self.file_kind is not None:
            return self.file_kind, self.path
        # A user may have put any ONNX file in the folder of a SavedModel.
        is_cache_entry = self.is_export and not (self.path / "saved_model.pb").exists()
        graph = self.path / CACHED_ONNX
        return ("onnx", graph) if is_cache_entry and graph.exists() else None

    def card_at(self, node: str | None) -> Card:
        """The card of the same model with its embedding taken from `node`."""
        params, embedding = self.card.params, self.card.params.embedding
        if node in (None, embedding.node):
            return self.card
        if node not in embedding.nodes:
            remedy = did_you_mean(node, embedding.nodes)
            raise UserError(f"This model has no node '{node}'.", remedy, code="invalid_argument")
        self.require_weights("`node`")
        return replace(self.card, params=replace(params, embedding=replace(embedding, node=node)))

    @contextmanager
    def editing_card(self) -> Iterator[Path]:
        """The folder of the card's files. What is written there becomes part of the model."""
        if self.file_kind is None:
            yield self.path / EXPORT_CARD if self.is_export else self.path
        else:
            with unpacked(self.path) as folder, replacing(self.path) as scratch:
                yield folder
                shutil.copy(self.path, scratch)
                pack(folder, scratch)
        if self.mirror is not None:
            self.mirror.push()

    def require_weights(self, purpose: str = "This") -> None:
        if self.file_kind is not None:
            raise UserError(
                f"{purpose} needs the model's weights, and {self.location} holds only a converted "
                "graph.",
                "Give the run that it came from, or a SavedModel export.",
                path=self.location,
                code="unsupported",
            )


def is_run(path: Path) -> bool:
    return (path / PARAMS).is_file() and (path / INPUT).is_file()


def require_no_wildcards(folder: Path) -> None:
    if found := [sign for sign in "*?[" if sign in str(folder)]:
        cause = f"{folder} has '{found[0]}' in its path, which TensorFlow takes for a wildcard."
        raise UserError(cause, "Use a folder without *, ? or [.", path=folder, code="unsupported")


def is_export(path: Path) -> bool:
    return PARAMS in packed_files(path) or (path / EXPORT_CARD / PARAMS).is_file()


def export_versions(folder: Path) -> list[Path]:
    """The numbered exports in a folder, oldest first, as TensorFlow Serving sees them."""
    numbered = [path for path in folder.glob("*") if path.name.isdecimal() and is_export(path)]
    return sorted(numbered, key=lambda path: int(path.name))


def _not_a_model(path: Path) -> UserError:
    if not path.exists():
        fault = "there is no such file or folder"
    elif path.is_dir():
        fault = f"it has no {PARAMS}"
    elif path.suffix in (".pt", ".pth", ".bin", ".ckpt", ".safetensors"):
        fault = "it seems to be another project's weights, which tfspk-import takes"
    elif kind_of(path) is not None:
        fault = "it is cut short, or tfspk-export did not write it"
    else:
        fault = "it is no ONNX or TFLite file"
    cause = f"{path} is neither a tfspk run nor an export: {fault}."
    return UserError(cause, path=path, code="malformed_file" if path.exists() else "not_found")
