"""Files of one Kaldi object, binary or text: a mean vector, a transform or a PLDA model.

Unlike an archive, such a file has no keys: it is a sequence of tokens, vectors and matrices.
"""

import math
import re
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.files import replacing
from tfspk.base.text import read_text

_BINARY_MARK = b"\0B"
_BINARY_TYPES = {b"FV ": ("<f4", 1), b"DV ": ("<f8", 1), b"FM ": ("<f4", 2), b"DM ": ("<f8", 2)}
_SIZE = struct.Struct("<bi")  # Kaldi writes an integer's width before the integer.
_BRACKETS = re.compile(r"\s*\[([^\[\]]*)\]")
_KINDS = {1: "vector", 2: "matrix"}


def read_object(path: Path, layout: Sequence[str | int], what: str) -> list[NDArray[np.float64]]:
    """The arrays of a file laid out as `layout`: tokens, 1 for a vector and 2 for a matrix.

    `what` names the object in messages.
    """
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    reader = _Binary(raw[2:]) if raw.startswith(_BINARY_MARK) else _Text(read_text(path))
    arrays = []
    try:
        for part in layout:
            if isinstance(part, str):
                reader.token(part)
            else:
                arrays.append(reader.array(part))
        if reader.rest.strip():
            raise ValueError(f"it goes on with {reader.rest.strip()[:20]!r}")
        if not all(array.size and np.isfinite(array).all() for array in arrays):
            raise ValueError("it is empty, or holds NaN or infinity")
    except (ValueError, struct.error) as error:
        raise UserError(
            f"{path} is not {what} in Kaldi's format: {error}. tfspk-backend writes one."
        ) from error
    return arrays


def write_object(path: Path, parts: Sequence[str | NDArray], text: bool = False) -> None:
    """Writes tokens, vectors and matrices. Arrays keep their precision, float32 or float64."""
    encode = _as_text if text else _as_binary
    body = b"".join(
        f"{part} ".encode() if isinstance(part, str) else encode(part) for part in parts
    )
    with replacing(path) as scratch:
        scratch.write_bytes(body if text else _BINARY_MARK + body)


class _Binary:
    def __init__(self, raw: bytes) -> None:
        self.rest = raw

    def token(self, expected: str) -> None:
        if (found := self._take(len(expected) + 1)).rstrip() != expected.encode():
            raise ValueError(f"expected {expected}, found {found!r}")

    def array(self, rank: int) -> NDArray[np.float64]:
        tag = self._take(3)
        dtype, found_rank = _BINARY_TYPES.get(tag, ("", 0))
        if found_rank != rank:
            raise ValueError(f"expected a {_KINDS[rank]}, found {_KINDS.get(found_rank, tag)!r}")
        widths, shape = zip(*(_SIZE.unpack(self._take(5)) for _ in range(rank)), strict=True)
        length = math.prod(shape) * np.dtype(dtype).itemsize
        if set(widths) != {4} or min(shape) < 0 or length > len(self.rest):
            raise ValueError(f"it is too short for a {_KINDS[rank]} of shape {shape}")
        with np.errstate(invalid="ignore"):
            return np.frombuffer(self._take(length), dtype).reshape(shape).astype(np.float64)

    def _take(self, count: int) -> bytes:
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken


class _Text:
    def __init__(self, text: str) -> None:
        self.rest = text

    def token(self, expected: str) -> None:
        self.rest = self.rest.lstrip()
        if not self.rest.startswith(expected):
            raise ValueError(f"expected {expected}, found {self.rest[:20]!r}")
        self.rest = self.rest.removeprefix(expected)

    def array(self, rank: int) -> NDArray[np.float64]:
        match = _BRACKETS.match(self.rest)
        if match is None:
            found = self.rest.lstrip()[:20]
            raise ValueError(f"expected a {_KINDS[rank]} between [ and ], found {found!r}")
        self.rest = self.rest[match.end() :]
        rows = [line.split() for line in match[1].split("\n") if line.strip()]
        if rank == 1 and len(rows) > 1:
            raise ValueError(f"expected a vector on one line, found {len(rows)} lines")
        if len({len(row) for row in rows}) > 1:
            raise ValueError("the rows of its matrix differ in length")
        values = np.array(rows, dtype=np.float64)
        return values.ravel() if rank == 1 else values


def _as_binary(array: NDArray) -> bytes:
    kind = ("<f4" if array.dtype == np.float32 else "<f8", array.ndim)
    tag = next(tag for tag, described in _BINARY_TYPES.items() if described == kind)
    sizes = b"".join(_SIZE.pack(4, side) for side in array.shape)
    return tag + sizes + array.astype(kind[0]).tobytes()


def _as_text(array: NDArray) -> bytes:
    lead = " " if array.ndim == 1 else "\n  "
    rows = "".join(lead + " ".join(map(str, row)) for row in np.atleast_2d(array))
    return f" [{rows} ]\n".encode()
