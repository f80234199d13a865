"""Embeddings with their ids, and the files that hold them."""

import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.base.files import replacing
from tfspk.scoring.ids import id_array

_MOST_DEFLATE_EXPANDS = 1032
_ZIP_MARK = b"PK\x03\x04"


@dataclass(frozen=True, eq=False)
class Embeddings:
    """`vectors[i]`, of float32 `[count, size]`, belongs to the `str` object `ids[i]`."""

    ids: NDArray[np.object_]
    vectors: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.ids)


def read_embeddings(path: str | Path) -> Embeddings:
    """Reads an .npz with the arrays `ids` and `embeddings`, or Kaldi's .ark or .scp."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            is_npz = file.read(4) == _ZIP_MARK or path.suffix.lower() == ".npz"
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    ids, vectors = _read_npz(path) if is_npz else _read_kaldi(path)
    if vectors.size == 0:
        raise UserError(f"{path} holds no embeddings. Make some with tfspk-extract.")
    if len(set(ids)) < len(ids):
        twice = [name for name, count in Counter(ids).items() if count > 1]
        raise UserError(f"{path} has several embeddings for {some_of(twice)}. Keep one of each.")
    with np.errstate(over="ignore", invalid="ignore"):
        vectors = vectors.astype(np.float32, copy=False)
    if broken := list(ids[~np.isfinite(vectors).all(axis=1)]):
        raise UserError(f"{path} holds NaN or infinity for {some_of(broken)}. Extract them again.")
    return Embeddings(ids, vectors)


def check_output_path(path: str | Path) -> None:
    """Refuses a name that `write_embeddings` cannot write, before any work is spent."""
    if Path(path).is_dir():
        raise UserError(f"{path} is a folder. Name a file that ends in .npz or .ark.")
    if Path(path).suffix.lower() not in (".npz", ".ark"):
        raise UserError(f"Cannot write embeddings to {path}. End the name in .npz or .ark.")


def write_embeddings(path: str | Path, embeddings: Embeddings) -> None:
    """Writes an .npz or a Kaldi .ark, whole or not at all."""
    check_output_path(path)
    vectors = np.asarray(embeddings.vectors, dtype=np.float32)
    with replacing(Path(path)) as scratch:
        if scratch.suffix.lower() == ".ark":
            from tfspk.corpus.kaldi import write_ark

            write_ark(scratch, None, zip(embeddings.ids, vectors, strict=True))
        else:
            with scratch.open("wb") as file:
                np.savez(file, ids=np.array(list(embeddings.ids), dtype=str), embeddings=vectors)


def _read_kaldi(path: Path) -> tuple[NDArray[np.object_], NDArray]:
    from tfspk.corpus.kaldi import read_ark

    entries = _read_script(path) if path.suffix.lower() == ".scp" else read_ark(path)
    ids: list[str] = []
    vectors: list[NDArray] = []
    for name, array in entries:
        vector = array[0] if array.ndim == 2 and len(array) == 1 else array
        if vector.ndim != 1 or (vectors and vector.shape != vectors[0].shape):
            raise UserError(
                f"{path}: '{name}' has shape {array.shape}. Embeddings are vectors of one size; "
                "make them with tfspk-extract."
            )
        ids.append(name)
        vectors.append(vector)
    return id_array(ids), np.array(vectors)


def _read_script(path: Path) -> Iterator[tuple[str, NDArray]]:
    """The entries that an .scp file points to, as Kaldi's recipes list their x-vectors."""
    from tfspk.corpus.kaldi.files import archive_cache
    from tfspk.corpus.kaldi.matrices import read_layout, read_rows
    from tfspk.corpus.kaldi.script import parse_script
    from tfspk.corpus.kaldi.tables import read_table

    form = "<id> <archive>:<byte offset>"
    table, open_archive = read_table(path, form), archive_cache()
    for row, value in enumerate(table.values):
        if value.endswith(("|", "]")):  # A command, or part of a matrix.
            raise table.malformed(row, form)
    script = parse_script(table, range(len(table.keys)), allow_commands=False)
    for row, name in enumerate(table.keys):
        archive = open_archive(script.location(row))
        layout = read_layout(archive, int(script.offsets[row]))
        values = read_rows(archive, layout, 0, layout.rows)
        yield name, values[:, 0] if layout.is_vector else values


def _read_npz(path: Path) -> tuple[NDArray[np.object_], NDArray]:
    try:
        with zipfile.ZipFile(path) as archive:
            ids, vectors = (_read_array(path, archive, name) for name in ("ids", "embeddings"))
        if ids.ndim != 1 or ids.dtype.kind not in "USiu":
            raise UserError(f"{path}: 'ids' is {ids.dtype} {ids.shape}. Save a list of strings.")
        names = id_array(np.char.decode(ids, "utf-8") if ids.dtype.kind == "S" else ids)
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
        *(
            ValueError,
            OverflowError,
            SyntaxError,
            TokenError,
        ),  # NumPy parses an array's header as Python.
    ) as error:
        raise UserError(f"{path} is not a readable .npz file: {error}. Write it again.") from error
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or len(vectors) != len(names):
        raise UserError(
            f"{path}: 'embeddings' is {vectors.dtype} {vectors.shape}. "
            f"Save one row of numbers for each of the {len(names):,} ids."
        )
    return names, vectors


def _read_array(path: Path, archive: zipfile.ZipFile, name: str) -> NDArray:
    """One array, once its header is known to ask for no more memory than the file can fill."""
    if f"{name}.npy" not in archive.namelist():
        found = [member.removesuffix(".npy") for member in archive.namelist()]
        raise UserError(
            f"{path} has no array '{name}', only: {some_of(found) or 'nothing'}. "
            "Save it with numpy.savez(path, ids=..., embeddings=...)."
        )
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise UserError(
                f"{path}: '{name}' is pickled, and loading a pickle can run code. "
                "Save ids as numpy.array(ids, dtype=str) and embeddings as one float array."
            )
        room = min(member.file_size, path.stat().st_size * _MOST_DEFLATE_EXPANDS)
        if math.prod(shape) * max(dtype.itemsize, 1) > room:
            raise ValueError(f"'{name}' claims the shape {shape}, more than the file holds")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
