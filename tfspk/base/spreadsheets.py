"""Writing text that will be opened in a spreadsheet."""

import csv
from collections.abc import Iterable
from pathlib import Path

from tfspk.base.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_plain_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    risky = cell.lstrip().startswith(_FORMULA_STARTS) or cell.lstrip(" ").startswith(("\t", "\r"))
    return f"'{cell}" if risky else cell


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [as_plain_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )
