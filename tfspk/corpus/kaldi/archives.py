"""Reading Kaldi's archives: their entries' headers, and any range of an entry's rows.

kaldiio can only decode a whole matrix, allocates whatever a header claims, and unpickles some
entries, so nothing is read through it.
"""

import math
import os
import re
import stat
import struct
import weakref
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.locations import Command, Location, output_of
from tfspk.base.errors import UnusableAudio
from tfspk.corpus.rejects import malformed

# Several corpora can be open at once, and a process may get as few as 256 descriptors.
MAX_OPEN_FILES = 96
_MAX_KEY_BYTES = 4096
_KEY = re.compile(rb"(?:\xef\xbb\xbf)?\s*([^\s\0]+)[ \t]")
TEXT = "text"
# The type of a stored value, by the token that follows the binary mark.
_VALUES: dict[str, np.dtype] = {
    "FM": np.dtype("<f4"),
    "DM": np.dtype("<f8"),
    "FV": np.dtype("<f4"),
    "DV": np.dtype("<f8"),
    "CM": np.dtype("u1"),
    "CM2": np.dtype("<u2"),
    "CM3": np.dtype("u1"),
}
_COMPRESSED = struct.Struct("<ffii")  # minimum, range, rows, columns
_MATRIX = struct.Struct("<xixi")  # each integer follows a byte that gives its size
_VECTOR = struct.Struct("<xi")
_LONGEST_HEADER = 22
_QUANTILE_BYTES = 8
_MAX_TEXT_BYTES = 1 << 28
# Past this many unwanted bytes between columns, a read for each column is the quicker.
_MAX_SKIPPED_BYTES = 8192
# Row q holds the weight of a column's quantile q in the value of each byte.
_QUANTILE_WEIGHTS = np.array(
    [np.interp(np.arange(256), [0, 64, 192, 255], corner) for corner in np.eye(4)], np.float32
)


class ArchiveFile:
    """An open archive. It closes with its last reference, so a cache may drop it while in use."""

    def __init__(self, path: str, name: str = "") -> None:
        self.name = name or path
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise UnusableAudio(path, "unreadable", str(error.strerror)) from error
        weakref.finalize(self, os.close, self._descriptor)
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise UnusableAudio(path, "unreadable", "it is not a regular file")
        self.size = status.st_size

    def read(self, offset: int, count: int) -> bytes:
        try:
            return os.pread(self._descriptor, count, offset)
        except OSError as error:
            raise UnusableAudio(self.name, "unreadable", str(error.strerror)) from error


class _CommandOutput:
    """A command's output. It is fetched for each read, so an open archive holds no data."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self.name, self.size = str(command), len(output_of(command))

    def read(self, offset: int, count: int) -> bytes:
        return output_of(self._command)[offset : offset + count]


Archive = ArchiveFile | _CommandOutput  # `size` bytes that can be read at any offset.


def _open_archive(location: Location) -> Archive:
    return _CommandOutput(location) if isinstance(location, Command) else ArchiveFile(str(location))


def archive_cache() -> Callable[[Location], Archive]:
    """A function that opens archives, and keeps the most recently used ones open."""
    return lru_cache(maxsize=MAX_OPEN_FILES)(_open_archive)


class EntryLayout(NamedTuple):
    """Where an entry's data lies: bytes `start` to `end`. A vector has one column."""

    kind: str
    rows: int
    columns: int
    start: int
    end: int
    is_vector: bool = False
    minimum: float = 0.0
    span: float = 0.0


def read_ark(path: str | Path) -> Iterator[tuple[str, NDArray[np.floating]]]:
    """Each key with its matrix `[rows, columns]` or vector `[values]`, binary or text.

    Doubles stay float64; all else is float32. `path` is always a file, never a command.
    """
    archive, offset = ArchiveFile(str(path)), 0
    while found := next_key(archive, offset):
        key, offset = found
        try:
            layout = read_layout(archive, offset)
            values = read_entry(archive, layout)
        except UnusableAudio as error:
            raise UnusableAudio(f"'{key}' in {path}", error.reason, error.detail) from error
        yield key, values
        offset = layout.end


def next_key(archive: Archive, offset: int) -> tuple[str, int] | None:
    """The key at `offset`, and where its entry starts. None at the archive's end."""
    while (head := archive.read(offset, _MAX_KEY_BYTES)).isspace():
        offset += len(head)
    if not head:
        return None
    found = _KEY.match(head)
    if not found:
        problem = f"at byte {offset} a key should start, and there is {head[:16]!r}"
        cause = f"{archive.name} is truncated or not a Kaldi archive: {problem}."
        raise malformed(archive.name, cause, "Write it again.")
    return found[1].decode("utf-8", "backslashreplace"), offset + found.end()


def read_entry(archive: Archive, layout: EntryLayout) -> NDArray[np.floating]:
    """A whole matrix `[rows, columns]` or vector `[values]`."""
    values = read_rows(archive, layout, 0, layout.rows)
    return values[:, 0] if layout.is_vector else values


def read_layout(archive: Archive, offset: int) -> EntryLayout:
    """Reads the header at `offset`, and checks that the archive holds all that it claims."""
    head = archive.read(offset, _LONGEST_HEADER) if offset < archive.size else b""
    if not head:
        raise _damaged(archive, offset, f"is past the end; the file has {archive.size:,} bytes")
    if head.lstrip().startswith(b"["):
        return _text_layout(archive, offset)
    if head.startswith((b"PKL", b"NPY")):
        raise _damaged(archive, offset, "is a Python object, and those are never unpickled")
    kind = head[2:6].partition(b" ")[0].decode("latin-1")
    if not head.startswith(b"\0B") or kind not in _VALUES:
        problem = f"is not a float matrix or vector (found {head[:8]!r}); is the offset wrong?"
        raise _damaged(archive, offset, problem)
    at, minimum, span, is_vector = len(kind) + 3, 0.0, 0.0, kind[1] == "V"
    fields = _COMPRESSED if kind[0] == "C" else _VECTOR if is_vector else _MATRIX
    if len(head) < at + fields.size:
        raise _damaged(archive, offset, "is truncated within its header")
    if fields is _COMPRESSED:
        minimum, span, rows, columns = fields.unpack_from(head, at)
    else:
        sizes = fields.unpack_from(head, at)
        rows, columns = sizes[0], 1 if is_vector else sizes[1]
    start = offset + at + fields.size
    end = start + rows * columns * _VALUES[kind].itemsize
    end += columns * _QUANTILE_BYTES if kind == "CM" else 0
    if rows < 0 or columns < 0 or end > archive.size:
        claim = f"it claims {rows:,} x {columns:,} values, and the file has {archive.size:,} bytes"
        raise _damaged(archive, offset, f"is truncated or damaged: {claim}")
    return EntryLayout(kind, rows if columns else 0, columns, start, end, is_vector, minimum, span)


def bytes_per_row(layout: EntryLayout) -> int:
    """How much a binary entry of this kind and width grows with each row."""
    return layout.columns * _VALUES[layout.kind].itemsize


def read_rows(
    archive: Archive, layout: EntryLayout, first: int, count: int
) -> NDArray[np.floating]:
    """`[count, columns]` finite values: float64 where they are stored so, else float32."""
    if not math.isfinite(layout.minimum + layout.span):
        raise _not_finite(archive, layout)
    if not count:
        return np.zeros((0, layout.columns), np.float32)
    if layout.kind == "CM":
        return _read_by_quantiles(archive, layout, first, count)
    if layout.kind == TEXT:
        values = _parse_text(archive, layout)[first : first + count]
    else:
        size, stored = bytes_per_row(layout), _VALUES[layout.kind]
        raw = _read_exactly(archive, layout.start + first * size, count * size)
        values = np.frombuffer(raw, stored).reshape(count, layout.columns)
        if stored.kind == "u":
            step = np.float32(layout.span / np.iinfo(stored).max)
            return values.astype(np.float32) * step + np.float32(layout.minimum)
    if not np.isfinite(values).all():
        raise _not_finite(archive, layout)
    return values.copy()


def _read_by_quantiles(
    archive: Archive, layout: EntryLayout, first: int, count: int
) -> NDArray[np.float32]:
    """Decodes CM, which stores four quantiles a column, then a byte a value, column by column."""
    rows, columns = layout.rows, layout.columns
    skip = columns * _QUANTILE_BYTES + first
    if rows - count <= _MAX_SKIPPED_BYTES:
        raw = _read_exactly(archive, layout.start, skip + (columns - 1) * rows + count)
        codes = np.ndarray((count, columns), np.uint8, raw, skip, (1, rows))
    else:
        raw = _read_exactly(archive, layout.start, columns * _QUANTILE_BYTES)
        starts = range(layout.start + skip, layout.start + skip + columns * rows, rows)
        parts = b"".join(_read_exactly(archive, start, count) for start in starts)
        codes = np.frombuffer(parts, np.uint8).reshape(columns, count).T
    quantiles = np.frombuffer(raw, "<u2", 4 * columns).astype(np.float32).reshape(columns, 4)
    quantiles *= layout.span / 65535
    quantiles += layout.minimum
    # Looking bytes up in a table of each column's 256 values beats computing each value.
    table = quantiles @ _QUANTILE_WEIGHTS
    places = np.add(codes, np.arange(0, 256 * columns, 256), order="C")
    return table.take(places, mode="wrap")


def _text_layout(archive: Archive, offset: int) -> EntryLayout:
    """Text is `[ 1 2 ]` for a vector; a matrix starts each row on a new line."""
    size = 4096
    while b"]" not in (raw := archive.read(offset, size)):
        if len(raw) < size or size >= _MAX_TEXT_BYTES:
            problem = f"is truncated: no ']' closes it within {len(raw):,} bytes"
            raise _damaged(archive, offset, problem)
        size *= 4
    opening, closing = raw.index(b"["), raw.index(b"]")
    body = raw[opening + 1 : closing]
    lines = [line for line in body.splitlines() if line.strip()]
    width = len(lines[0].split()) if lines else 0
    is_vector = bool(lines) and b"\n" not in body
    rows, columns = (width, 1) if is_vector else (len(lines), width)
    return EntryLayout(TEXT, rows, columns, offset + opening + 1, offset + closing + 1, is_vector)


def _parse_text(archive: Archive, layout: EntryLayout) -> NDArray[np.float32]:
    body = _read_exactly(archive, layout.start, layout.end - layout.start - 1)
    try:
        with np.errstate(over="ignore"):
            rows = [line.split() for line in body.splitlines() if line.strip()]
            return np.array(rows, np.float32).reshape(layout.rows, layout.columns)
    except ValueError as error:
        problem = "has rows of unequal length, or a value that is not a number"
        raise _damaged(archive, layout.start, problem) from error


def _read_exactly(archive: Archive, offset: int, count: int) -> bytes:
    raw = archive.read(offset, count)
    if len(raw) < count:
        raise _damaged(archive, offset, "is truncated")
    return raw


def _damaged(archive: Archive, offset: int, problem: str) -> UnusableAudio:
    return UnusableAudio(archive.name, "unreadable", f"the entry at byte {offset} {problem}")


def _not_finite(archive: Archive, layout: EntryLayout) -> UnusableAudio:
    detail = f"the values from byte {layout.start} include NaN or infinity"
    return UnusableAudio(archive.name, "not finite", detail)
