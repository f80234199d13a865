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
from tfspk.base.text import read_text
from tfspk.corpus.kaldi.writing import BINARY_MARK, encode_array

_BINARY_TYPES = {b"FV ": ("<f4", 1), b"DV ": ("<f8", 1), b"FM ": ("<f4", 2), b"DM ": ("<f8", 2)}
_SIZE = struct.Struct("<bi")  # Kaldi writes an integer's width before the integer.
_BRACKETS = re.compile(r"\s*\[([^\[\]]*)\]")
_KINDS = {1: "vector", 2: "matrix"}
_OTHER_FORMATS = {
    b"\x89HDF": ("an HDF5 file", "h5py"),
    b"\x93NUM": ("a NumPy array", "numpy.load"),
    b"PK\3\4": ("an .npz or PyTorch file", "the library that wrote it"),
}


def read_object(path: Path, layout: Sequence[str | int], what: str) -> list[NDArray[np.float64]]:
    """The arrays of a file laid out as `layout`: tokens, 1 for a vector and 2 for a matrix.

    `what` names the object in messages.
    """
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if raw[:4] in _OTHER_FORMATS:
        kind, tool = _OTHER_FORMATS[raw[:4]]
        raise UserError(
            f"{path} is {kind}, and {what} must be in Kaldi's format. Read it with {tool} and "
            "write each array to a file of its own, as '[ 1 2 ]' with a line for each row of a "
            "matrix (a transform has a row for each output). Or train one with tfspk-backend."
        )
    reader = _Binary(raw[2:]) if raw.startswith(BINARY_MARK) else _Text(read_text(path))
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


def encode_object(parts: Sequence[str | NDArray], text: bool = False) -> bytes:
    """Tokens, vectors and matrices. Arrays keep their precision, float32 or float64."""
    encoded = (f"{p} ".encode() if isinstance(p, str) else encode_array(p, text) for p in parts)
    return (b"" if text else BINARY_MARK) + b"".join(encoded)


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
