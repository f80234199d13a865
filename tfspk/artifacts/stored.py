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
CACHED_ONNX = (
    "model.onnx"  # Beside the weights of a model in the cache, in place of a SavedModel's graph.
)
_NOT_THE_MODEL = (".", "tensorboard/", "export/")


@dataclass(frozen=True)
class StoredModel:
    """Opening one reads its card only, and does not import TensorFlow.

    `file_kind` is set for an export that is a single file, which can only be run. `path` is always
    local: of a model in an object store, it is a copy in `mirror`. A model in the cache has the
    folder of the `project` that opened it, where its calibration is kept.
    """

    path: Path
    card: Card
    is_export: bool
    checkpoint: str | int | None = None
    file_kind: FileKind | None = None
    mirror: Mirror | None = None
    project: Path | None = None

    @property
    def location(self) -> str:
        """Where the user keeps it."""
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
        export = path if is_export(path) else None
        if export is None and is_run(path):
            return cls(path, Card.read(path), False, checkpoint)
        export = export or next(reversed(export_versions(path)), None)
        if export is None:
            raise UserError(f"{path} is neither a tfspk run nor an export: {_fault_of(path)}.")
        if checkpoint is not None:
            raise UserError(f"{path} is an export, with one set of weights. Drop `checkpoint`.")
        if export.is_dir():
            return cls(export, Card.read(export / EXPORT_CARD), True)
        with unpacked(export) as folder:
            return cls(export, Card.read(folder), True, file_kind=kind_of(export))

    @property
    def light_graph(self) -> tuple[FileKind, Path] | None:
        """The file that runs without TensorFlow, if there is one."""
        if self.file_kind is not None:
            return self.file_kind, self.path
        return (
            ("onnx", self.path / CACHED_ONNX)
            if self.is_export and _has_only_twin(self.path)
            else None
        )

    def card_at(self, node: str | None) -> Card:
        """The card of the same model with its embedding taken from `node`."""
        params, embedding = self.card.params, self.card.params.embedding
        if node in (None, embedding.node):
            return self.card
        if node not in embedding.nodes:
            raise UserError(
                f"This model has no node '{node}'. {did_you_mean(node, embedding.nodes)}"
            )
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
                "graph. Give the run that it came from, or a SavedModel export."
            )


def is_run(path: Path) -> bool:
    return (path / PARAMS).is_file() and (path / INPUT).is_file()


def require_no_wildcards(folder: Path) -> None:
    if found := sorted({*"*?["} & {*str(folder)}):
        raise UserError(
            f"{folder} has '{found[0]}' in its path, which TensorFlow takes for a wildcard. "
            "Use a folder without *, ? or [."
        )


def is_export(path: Path) -> bool:
    return PARAMS in packed_files(path) or (path / EXPORT_CARD / PARAMS).is_file()


def export_versions(folder: Path) -> list[Path]:
    """The numbered exports in a folder, oldest first, as TensorFlow Serving sees them."""
    numbered = [each for each in folder.glob("*") if each.name.isdecimal() and is_export(each)]
    return sorted(numbered, key=lambda each: int(each.name))


def _has_only_twin(folder: Path) -> bool:
    """A user may have put any ONNX file in the folder of a SavedModel."""
    return (folder / CACHED_ONNX).exists() and not (folder / "saved_model.pb").exists()


def _fault_of(path: Path) -> str:
    if path.is_dir():
        return f"it has no {PARAMS}"
    if path.suffix in (".pt", ".pth", ".bin", ".ckpt", ".safetensors") and path.exists():
        return "it seems to be another project's weights, which tfspk-import takes"
    if kind_of(path) is not None:
        return "it is cut short, or tfspk-export did not write it"
    return "it is no ONNX or TFLite file" if path.exists() else "there is no such file or folder"
