"""Finding ids among other ids."""

import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of


def id_array(names: Iterable[str]) -> NDArray[np.object_]:
    return np.array([str(name) for name in names], dtype=object)


def find_rows(wanted: Iterable[str], ids: Iterable[str], what: str, where: str) -> NDArray[np.intp]:
    """The row in `ids` of each of `wanted`, or a UserError about those that are missing.

    Args:
        what: Whose ids `wanted` are, as in "the trials".
        where: What holds `ids`, such as a file's name.
    """
    names, present = list(wanted), list(ids)
    row_of = {name: row for row, name in enumerate(present)}
    rows = np.array([row_of.get(name, -1) for name in names], dtype=np.intp)
    if (rows < 0).any():
        row_by_spelling: dict[str, int] = {}
        for name, row in row_of.items():
            plain = respelled(name)
            row_by_spelling[plain] = -1 if plain in row_by_spelling else row
        for position in np.flatnonzero(rows < 0):
            rows[position] = row_by_spelling.get(respelled(names[position]), -1)
    if missing := [names[position] for position in np.flatnonzero(rows < 0)]:
        examples = f"Ids there look like: {', '.join(present[:2])}." if present else "It is empty."
        raise UserError(
            f"{where} lacks {len(missing):,} of the {len(names):,} ids in {what}: "
            f"{some_of(missing)}. {examples} Add the missing ones, or spell them the same way."
        )
    return rows


def respelled(name: str) -> str:
    """macOS stores accents as separate characters, and Windows writes paths with backslashes."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")
