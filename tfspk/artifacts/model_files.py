"""The card inside an export that is a single file.

ONNX keeps the card's files in its metadata. A TFLite model has them as a ZIP archive at its end,
which is where LiteRT's own tools put associated files.
"""

import base64
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from tfspk.base.errors import UserError

FileKind = Literal["onnx", "tflite"]
Files = dict[str, bytes]

_TEXT, _BINARY = "tfspk/", "tfspk.base64/"  # ONNX metadata holds only UTF-8.


def kind_of(path: Path) -> FileKind | None:
    """The format of a model file, by its first bytes and whatever its name."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(8)
    if head[4:] == b"TFL3":
        return "tflite"
    return "onnx" if head[:1] == b"\x08" else None  # The tag of `ModelProto.ir_version`.


def packed_files(path: Path) -> Files:
    """The card's files by name. Empty if tfspk did not write the model, or it is cut short."""
    kind = kind_of(path)
    if kind is None:
        return {}
    return _read_onnx(path) if kind == "onnx" else _read_tflite(path)


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A scratch folder with the card's files. Errors about them name the model instead."""
    with TemporaryDirectory() as scratch:
        for name, content in packed_files(path).items():
            if Path(name).name == name and name not in ("", ".."):
                Path(scratch, name).write_bytes(content)
        try:
            yield Path(scratch)
        except UserError as error:
            cause = error.cause.replace(scratch, str(path))
            where = error.path and error.path.replace(scratch, str(path))
            raise UserError(cause, error.remedy, path=where, code=error.code) from error


def pack(folder: Path, path: Path) -> None:
    """Stores the folder's files in the model at `path`, in place of any that it had."""
    files = {file.name: file.read_bytes() for file in sorted(folder.iterdir())}
    write = _write_tflite if kind_of(path) == "tflite" else _write_onnx
    write(path, files)


def _read_tflite(path: Path) -> Files:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error):
        return {}


def _write_tflite(path: Path, files: Files) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive, path.open("r+b") as file:
            file.truncate(min(entry.header_offset for entry in archive.infolist()))
    with zipfile.ZipFile(path, "a") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _read_onnx(path: Path) -> Files:
    from google.protobuf.message import DecodeError

    files = {}
    try:
        for entry in _model_message().FromString(path.read_bytes()).metadata_props:
            if entry.key.startswith(_TEXT):
                files[entry.key.removeprefix(_TEXT)] = entry.value.encode()
            elif entry.key.startswith(_BINARY):
                files[entry.key.removeprefix(_BINARY)] = base64.b64decode(entry.value)
    except (DecodeError, ValueError):
        return {}
    return files


def _write_onnx(path: Path, files: Files) -> None:
    model = _model_message().FromString(path.read_bytes())
    metadata = _model_message()()
    add = metadata.metadata_props.add
    for entry in model.metadata_props:
        if not entry.key.startswith((_TEXT, _BINARY)):
            add(key=entry.key, value=entry.value)
    for name, content in files.items():
        try:
            add(key=_TEXT + name, value=content.decode())
        except UnicodeDecodeError:
            add(key=_BINARY + name, value=base64.b64encode(content).decode())
    del model.metadata_props[:]
    # Protobuf merges messages that follow each other. In a single message the metadata would come
    # first, and `kind_of` would no longer recognise the file.
    path.write_bytes(model.SerializeToString() + metadata.SerializeToString())


@cache
def _model_message() -> Any:
    """A `ModelProto` class that parses only the metadata, since the package onnx loads slowly."""
    from google.protobuf import descriptor_pb2, message_factory

    text = {"type": "TYPE_STRING", "label": "LABEL_OPTIONAL"}
    entry = [{"name": "key", "number": 1, **text}, {"name": "value", "number": 2, **text}]
    entries = {"type": "TYPE_MESSAGE", "label": "LABEL_REPEATED", "type_name": "Entry"}
    messages = [
        {"name": "Entry", "field": entry},
        {"name": "Model", "field": [{"name": "metadata_props", "number": 14, **entries}]},
    ]
    file = descriptor_pb2.FileDescriptorProto(name="metadata.proto", message_type=messages)
    return message_factory.GetMessages([file])["Model"]
