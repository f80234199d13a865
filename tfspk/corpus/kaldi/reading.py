"""Reading a Kaldi archive from start to end."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.corpus.kaldi.files import open_archive
from tfspk.corpus.kaldi.matrices import read_layout, read_rows
from tfspk.corpus.rejects import BadUtterance

_MAX_KEY_BYTES = 4096
_KEY = re.compile(rb"(?:\xef\xbb\xbf)?\s*([^\s\0]+)[ \t]")


def read_ark(path: str | Path) -> Iterator[tuple[str, NDArray[np.floating]]]:
    """Each key with its matrix `[rows, columns]` or vector `[values]`, binary or text.

    Doubles stay float64; all else is float32. `path` is always a file, never a command.
    """
    archive, offset = open_archive(str(path)), 0
    while offset < archive.size:
        head = archive.read(offset, _MAX_KEY_BYTES)
        if head.isspace():
            offset += len(head)
            continue
        if not (found := _KEY.match(head)):
            raise UserError(
                f"{path} is truncated or not a Kaldi archive: at byte {offset} a key should "
                f"start, and there is {head[:16]!r}. Write it again."
            )
        key = found[1].decode("utf-8", "backslashreplace")
        try:
            layout = read_layout(archive, offset + found.end())
            values = read_rows(archive, layout, 0, layout.rows)
        except BadUtterance as error:
            raise BadUtterance(f"'{key}' in {path}", error.reason, error.detail) from error
        yield key, values[:, 0] if layout.is_vector else values
        offset = layout.end
