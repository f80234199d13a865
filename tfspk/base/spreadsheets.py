"""Writing CSV files in which a spreadsheet takes no name for a formula or a missing value."""

import csv
from collections.abc import Iterable
from pathlib import Path

from tfspk.base.files import replacing

# What R, databases and spreadsheets write for a missing value.
MISSING = {"N/A", "n/a", "#N/A", "\\N", "-"}
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_plain_text(cell: str) -> str:
    """Puts an apostrophe before a name that would pass for a formula or a missing value.

    If the name has an apostrophe already it gets another, so `without_guard` can always undo it.
    """
    return f"'{cell}" if _needs_guard(cell) else cell


def without_guard(cell: str) -> str:
    """Undoes `as_plain_text`. A name such as 't Hooft keeps its apostrophe."""
    return cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell


def _needs_guard(cell: str) -> bool:
    text = cell.lstrip("'")
    is_formula = text.lstrip().startswith(_FORMULA_STARTS)
    return is_formula or text.lstrip(" ").startswith(("\t", "\r")) or text in MISSING


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with (
        replacing(path) as scratch,
        # A file name that is not valid UTF-8 reaches Python as characters that cannot be written.
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows(
            [as_plain_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )
