"""Arrays in an `.npz` file: checked before they are loaded, or read in place. Never unpickled."""

import logging
import math
import os
import shutil
import struct
import tempfile
import tokenize
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, cannot_read

log = logging.getLogger(__name__)

_LOCAL_HEADER = struct.Struct("<26xHH")  # The sizes of the name and of the extra field after it.
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}
_MOST_DEFLATE_EXPANDS = 1032
# What zipfile, its decompressors and NumPy's header parser raise for damaged input.
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, struct.error, OverflowError,
    ValueError, TypeError, SyntaxError, tokenize.TokenError,
)  # fmt: skip


@dataclass(frozen=True)
class ArrayHeader:
    """An array's header. Its values start `offset` bytes into its entry of the archive."""

    entry: zipfile.ZipInfo
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    offset: int

    @property
    def size(self) -> int:
        """The size of the values in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize


class StoredArray:
    """An array that starts at byte `offset` of an open file. It closes the descriptor itself."""

    def __init__(self, path: Path, descriptor: int, offset: int, dtype: np.dtype) -> None:
        self._path, self._descriptor, self._offset, self._dtype = path, descriptor, offset, dtype
        weakref.finalize(self, os.close, descriptor)

    def read(self, start: int, count: int) -> NDArray:
        """Reads `count` values of the flattened array. Several threads may call it at once."""
        step = self._dtype.itemsize
        with _explained(self._path):
            raw = os.pread(self._descriptor, count * step, self._offset + start * step)
            if len(raw) < count * step:
                raise EOFError("it is truncated")
        return np.frombuffer(raw, self._dtype)


class Npz:
    """An open `.npz` file. Get one from `open_npz`."""

    def __init__(self, path: Path, zipped: zipfile.ZipFile) -> None:
        self._path, self._zipped = path, zipped
        self.names = [name[:-4] for name in zipped.namelist() if name.endswith(".npy")]

    def member(self, name: str) -> ArrayHeader:
        entry = self._zipped.getinfo(f"{name}.npy")
        with self._zipped.open(entry) as file:
            version = np.lib.format.read_magic(file)
            if version not in _HEADER_READERS:
                raise ValueError(f"{name} has the unknown format version {version}")
            shape, fortran_order, dtype = _HEADER_READERS[version](file)
            member = ArrayHeader(entry, shape, dtype, fortran_order, file.tell())
        stored = entry.file_size - member.offset
        if not dtype.hasobject and (min(shape, default=0) < 0 or member.size != stored):
            raise ValueError(f"{name} claims {shape} of {dtype}, and has {stored:,} bytes")
        return member

    def load(self, member: ArrayHeader, max_bytes: float = 2**30) -> NDArray:
        """Loads an array. Its size is limited, because NumPy allocates whatever a header claims."""
        most = min(max_bytes, self._path.stat().st_size * _MOST_DEFLATE_EXPANDS)
        if max(member.size, math.prod(member.shape)) > most:
            raise ValueError(f"{member.entry.filename} claims {member.shape}, over {most:,} bytes")
        with self._zipped.open(member.entry) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def on_disk(self, member: ArrayHeader) -> StoredArray:
        """Opens a large array without loading it. It is read in place unless it is compressed."""
        if member.entry.compress_type != zipfile.ZIP_STORED:
            return StoredArray(self._path, self._unpacked(member), member.offset, member.dtype)
        with self._path.open("rb") as file:
            file.seek(member.entry.header_offset)
            skipped = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
            start = file.tell() + skipped + member.offset
            if start + member.size > os.fstat(file.fileno()).st_size:
                raise EOFError("it is truncated")
            return StoredArray(self._path, os.dup(file.fileno()), start, member.dtype)

    def _unpacked(self, member: ArrayHeader) -> int:
        """The descriptor of an unnamed temporary copy, since a compressed stream cannot seek."""
        path, folder, megabytes = self._path, tempfile.gettempdir(), math.ceil(member.size / 1e6)
        if member.size > shutil.disk_usage(folder).free:
            cause = f"{path} is compressed, and {folder} has no room for its {megabytes:,} MB."
            remedy = "Set TMPDIR to a larger disk, or write the file with numpy.savez."
            raise UserError(cause, remedy, path=path, code="cannot_write")
        note = "Unpacking %s (%d MB) to a temporary file. What numpy.savez writes is read in place."
        log.info(note, path, megabytes)
        with tempfile.TemporaryFile() as copy, self._zipped.open(member.entry) as packed:
            shutil.copyfileobj(packed, copy)
            return os.dup(copy.fileno())


@contextmanager
def open_npz(path: Path) -> Iterator[Npz]:
    """Opens an `.npz` file. An error from damage, anywhere in the block, becomes a UserError."""
    with _explained(path), zipfile.ZipFile(path) as zipped:
        yield Npz(path, zipped)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_read(path, error) from error
    except _DAMAGE as error:
        cause = f"{path} is truncated, damaged or no .npz file: {str(error)[:200]}."
        remedy = "Copy it again, or write it again with numpy.savez."
        raise UserError(cause, remedy, path=path, code="malformed_file") from error
