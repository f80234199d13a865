"""Finding the shape of every matrix in a script, reading as few headers as is safe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.corpus.kaldi.files import Archive
from tfspk.corpus.kaldi.matrices import TEXT, bytes_a_row, read_layout
from tfspk.corpus.kaldi.script import Script
from tfspk.corpus.locations import Location
from tfspk.corpus.rejects import BadUtterance


@dataclass(frozen=True)
class Shapes:
    """The stored shape of each entry; 0 x 0 for those in `problems`."""

    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    problems: dict[int, BadUtterance]


def measure(
    script: Script,
    keys: Sequence[str],
    listed_rows: NDArray[np.int64] | None,
    open_archive: Callable[[Location], Archive],
) -> Shapes:
    """`listed_rows` is what utt2num_frames says of each entry, or -1. It is not trusted."""
    count = len(keys)
    shapes = Shapes(np.zeros(count, np.int64), np.zeros(count, np.int64), {})
    key_bytes = np.fromiter((len(key.encode()) + 1 for key in keys), np.int64, count)
    in_file_order = np.lexsort((script.offsets, script.archives))
    boundaries = np.flatnonzero(np.diff(script.archives[in_file_order])) + 1
    for entries in np.split(in_file_order, boundaries):
        try:
            archive = open_archive(script.location(entries[0]))
        except BadUtterance as error:
            shapes.problems.update(dict.fromkeys(entries.tolist(), error))
            continue
        if listed_rows is not None:
            rows = listed_rows[entries]
            width, fits = _fitting(archive, script.offsets[entries], rows, key_bytes[entries])
            shapes.rows[entries[fits]], shapes.columns[entries[fits]] = rows[fits], width
            entries = entries[~fits]
        for entry, offset in zip(entries.tolist(), script.offsets[entries].tolist(), strict=True):
            try:
                layout = read_layout(archive, offset)
                if layout.is_vector:
                    detail = f"the entry at byte {offset} is a vector, and features are matrices"
                    raise BadUtterance(archive.name, "unreadable", detail)
                shapes.rows[entry], shapes.columns[entry] = layout.rows, layout.columns
            except BadUtterance as error:
                # A fresh one, since a raised exception keeps its frames alive.
                shapes.problems[entry] = BadUtterance(error.source, error.reason, error.detail)
    return shapes


def _fitting(
    archive: Archive,
    offsets: NDArray[np.int64],
    rows: NDArray[np.int64],
    key_bytes: NDArray[np.int64],
) -> tuple[int, NDArray[np.bool_]]:
    """The width of the archive's first matrix, and the entries whose headers need no reading.

    If all are stored like the first, their listed rows give their sizes. An entry fits when it
    starts just where the one before ends, and the next starts just where it ends. A wrong
    offset, length or width breaks that chain, and so does a truncated file.
    """
    fits = np.zeros(len(offsets), np.bool_)
    try:
        first = read_layout(archive, int(offsets[0]))
    except BadUtterance:
        return 0, fits
    if first.kind == TEXT or first.is_vector or not first.rows:
        return 0, fits
    ends = offsets + (first.end - offsets[0]) + (rows - first.rows) * bytes_a_row(first)
    adjoins = ends[:-1] + key_bytes[1:] == offsets[1:]
    fits[1:-1] = adjoins[:-1] & adjoins[1:]
    return first.columns, fits & (rows > 0) & (ends <= archive.size)
