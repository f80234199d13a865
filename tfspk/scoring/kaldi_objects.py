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

from tfspk.base.errors import cannot_read
from tfspk.base.text import read_text
from tfspk.corpus.kaldi.writing import BINARY_MARK, encode_array
from tfspk.scoring.errors import malformed

_RANKS = {"vector": 1, "matrix": 2}
_BINARY_KINDS = {b"FV ": "vector", b"DV ": "vector", b"FM ": "matrix", b"DM ": "matrix"}
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_OTHER_FORMATS = {
    b"\x89HDF": ("an HDF5 file", "h5py"),
    b"\x93NUM": ("a NumPy array", "numpy.load"),
    b"PK\3\4": ("an .npz or PyTorch file", "the library that wrote it"),
}


def read_object(path: Path, layout: Sequence[str], what: str) -> list[NDArray[np.float64]]:
    """The arrays in a file. `layout` lists its parts: "vector", "matrix", or a literal token.

    `what` names the object in messages.
    """
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise cannot_read(path, error) from error
    if raw[:4] in _OTHER_FORMATS:
        kind, tool = _OTHER_FORMATS[raw[:4]]
        remedy = (
            f"Read it with {tool} and write each array to a file of its own, as '[ 1 2 ]' with a "
            "line for each row of a matrix (a transform has a row for each output). Or train one "
            "with tfspk-backend."
        )
        raise malformed(path, f"{path} is {kind}, and {what} must be in Kaldi's format.", remedy)
    is_binary = raw.startswith(BINARY_MARK)
    # Latin-1 gives one character for each byte, so tokens are read alike in both forms.
    rest, arrays = raw[2:].decode("latin-1") if is_binary else read_text(path), []
    try:
        for part in layout:
            rest = rest.lstrip()
            if part in _RANKS:
                array, rest = (_binary_array if is_binary else _text_array)(rest, part)
                arrays.append(array)
            elif rest.startswith(part):
                rest = rest.removeprefix(part)
            else:
                raise ValueError(f"expected {part}, found {rest[:20]!r}")
        if rest.strip():
            raise ValueError(f"it goes on with {rest.strip()[:20]!r}")
        if not all(array.size and np.isfinite(array).all() for array in arrays):
            raise ValueError("it is empty, or holds NaN or infinity")
    except (ValueError, struct.error) as error:
        cause = f"{path} is not {what} in Kaldi's format: {error}."
        raise malformed(path, cause, "tfspk-backend writes one.") from error
    return arrays


def encode_object(parts: Sequence[str | NDArray], text: bool = False) -> bytes:
    """Encodes tokens, vectors and matrices. Arrays keep their precision, float32 or float64."""
    content = b"" if text else BINARY_MARK
    for part in parts:
        content += f"{part} ".encode() if isinstance(part, str) else encode_array(part, text)
    return content


def _binary_array(content: str, kind: str) -> tuple[NDArray[np.float64], str]:
    """The vector or matrix that `content` starts with, and what follows it."""
    raw = content.encode("latin-1")
    found = _BINARY_KINDS.get(raw[:3], raw[:3])
    if found != kind:
        raise ValueError(f"expected a {kind}, found {found!r}")
    # After the tag of 3 bytes, Kaldi writes each size as its width, 4, and then the integer.
    sizes = struct.Struct("<3x" + "bi" * _RANKS[kind])
    header, dtype = sizes.unpack_from(raw), np.dtype("<f4" if raw.startswith(b"F") else "<f8")
    widths, shape = header[::2], header[1::2]
    end = sizes.size + math.prod(shape) * dtype.itemsize
    if set(widths) != {4} or min(shape) < 0 or end > len(raw):
        raise ValueError(f"it is too short for a {kind} of shape {shape}")
    with np.errstate(invalid="ignore"):
        values = np.frombuffer(raw[sizes.size : end], dtype).astype(np.float64)
    return values.reshape(shape), content[end:]


def _text_array(content: str, kind: str) -> tuple[NDArray[np.float64], str]:
    """The vector or matrix that `content` starts with, and what follows it."""
    match = _BRACKETS.match(content)
    if match is None:
        raise ValueError(f"expected a {kind} between [ and ], found {content[:20]!r}")
    rows = [line.split() for line in match[1].split("\n") if line.strip()]
    if kind == "vector" and len(rows) > 1:
        raise ValueError(f"expected a vector on one line, found {len(rows)} lines")
    if len({len(row) for row in rows}) > 1:
        raise ValueError("the rows of its matrix differ in length")
    values = np.array(rows, dtype=np.float64)
    return values.ravel() if kind == "vector" else values, content[match.end() :]
