"""Writing Kaldi's archives and tables."""

import io
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.files import replacing, write_text

BINARY_MARK = b"\0B"
# Kaldi's default: CM, or CM2 for a matrix of 8 rows or fewer.
_AUTOMATIC_COMPRESSION = 1


def write_ark(
    ark: Path, scp: Path | None, entries: Iterable[tuple[str, NDArray]], compress: bool = False
) -> None:
    """Writes matrices `[rows, columns]` or vectors `[values]` in binary, all or nothing.

    Args:
        scp: The index to write, if any. It gives the archive's absolute path.
        entries: Keys with their values. float64 is kept; other types are written as float32.
        compress: Whether to store matrices at about a byte a value. Vectors never are.
    """
    with replacing(ark, private=True) as scratch, scratch.open("wb") as file:
        offsets = write_entries(file, str(ark), entries, compress=compress)
    if scp is not None:
        write_text(scp, script_text(ark.absolute(), offsets))


def write_entries(
    file: IO[bytes],
    name: str,
    entries: Iterable[tuple[str, NDArray]],
    *,
    text: bool = False,
    compress: bool = False,
) -> dict[str, int]:
    """Writes an archive to a file or a pipe called `name`, and gives each key's byte offset."""
    offsets, offset = {}, 0
    for key, entry in entries:
        if key.split() != [key]:
            rule = "a Kaldi key must be one word, without white space"
            remedy = "Rename the file or utterance, or choose a format other than Kaldi's."
            raise UserError(f"Cannot write '{key}' to {name}: {rule}.", remedy, path=name)
        if key in offsets:
            cause = f"Cannot write '{key}' to {name} twice."
            raise UserError(cause, "Rename one of them.", path=name)
        values = np.asarray(entry)
        values = values if values.dtype == np.float64 else values.astype(np.float32)
        if values.ndim not in (1, 2):
            raise ValueError(f"'{key}' has shape {values.shape}, not a matrix's or a vector's")
        offsets[key] = offset = offset + file.write(f"{key} ".encode())
        if compress and values.ndim == 2 and values.size:
            offset += file.write(_compressed(values))
        else:
            offset += file.write((b"" if text else BINARY_MARK) + encode_array(values, text))
    return offsets


def script_text(ark: Path, offsets: dict[str, int]) -> str:
    """The .scp file of an archive."""
    return "".join(f"{key} {ark}:{offset}\n" for key, offset in offsets.items())


def write_table(path: Path, rows: Iterable[tuple[object, object]]) -> None:
    """Lines of a key and a value, sorted as `LC_ALL=C sort` does: UTF-8 keeps that order."""
    write_text(path, "".join(sorted(f"{key} {value}\n" for key, value in rows)))


def encode_array(array: NDArray, text: bool) -> bytes:
    """A vector or a matrix, in single precision if it is float32 and else in double."""
    is_single = array.dtype == np.float32
    if text:
        # This many digits restore the exact number, and kaldiio needs the decimal point.
        form, lead = "{:#.9g}" if is_single else "{:#.17g}", " " if array.ndim == 1 else "\n  "
        rows = (lead + " ".join(map(form.format, row)) for row in np.atleast_2d(array).tolist())
        return f" [{''.join(rows)} ]\n".encode()
    tag = ("F" if is_single else "D") + ("V " if array.ndim == 1 else "M ")
    sizes = b"".join(struct.pack("<bi", 4, side) for side in array.shape)
    return tag.encode() + sizes + array.astype("<f4" if is_single else "<f8").tobytes()


def _compressed(matrix: NDArray) -> bytes:
    """Compresses with kaldiio, imported here alone: it is not open source, and may be absent."""
    try:
        import kaldiio
    except ImportError as error:
        cause = f"Compressing an archive needs kaldiio ({error})."
        remedy = "Install it, or pass `compress=False`."
        raise UserError(cause, remedy, code="missing_package") from error
    # kaldiio runs a path that starts or ends with '|', so it only ever gets an open file.
    file = io.BytesIO()
    kaldiio.save_mat(file, matrix, compression_method=_AUTOMATIC_COMPRESSION)
    return file.getvalue()
