"""Finds ids among other ids, however their accents and path separators are spelled."""

import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of


def id_array(names: Iterable[str]) -> NDArray[np.object_]:
    return np.array([str(name) for name in names], dtype=object)


def find_rows(wanted: Iterable[str], ids: Iterable[str], what: str, where: str) -> NDArray[np.intp]:
    """The row in `ids` of each of `wanted`.

    If some are missing, the error says that `where`, such as a file, lacks ids that are in `what`.
    """
    names, present = list(wanted), list(ids)
    row_of = {name: row for row, name in enumerate(present)}
    rows = np.array([row_of.get(name, -1) for name in names], dtype=np.intp)
    if (rows < 0).any():
        row_by_spelling: dict[str, int] = {}
        for name, row in row_of.items():
            plain = respelled(name)
            row_by_spelling[plain] = -1 if plain in row_by_spelling else row  # -1 is ambiguous.
        for position in np.flatnonzero(rows < 0):
            rows[position] = row_by_spelling.get(respelled(names[position]), -1)
    if missing := [names[position] for position in np.flatnonzero(rows < 0)]:
        examples = f"Ids there look like: {', '.join(present[:2])}." if present else "It is empty."
        counts = f"{len(missing):,} of the {len(names):,} ids"
        cause = f"{where} lacks {counts} in {what}: {some_of(missing)}. {examples}"
        remedy = "Add the missing ones, or spell them the same way."
        raise UserError(cause, remedy, code="not_found")
    return rows


def look_up(wanted: Iterable[str], values: Mapping[str, object], what: str, where: str) -> NDArray:
    """The value of each of `wanted`, as an array of objects. The rest is as in `find_rows`."""
    return np.array(list(values.values()), dtype=object)[find_rows(wanted, values, what, where)]


def respelled(name: str) -> str:
    """One spelling for macOS, which decomposes accents, and Windows, which writes backslashes."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")
