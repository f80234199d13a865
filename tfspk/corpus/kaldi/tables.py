"""Kaldi's text tables: lines of a key, white space, and a value."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.base.text import numbered_lines


@dataclass(frozen=True)
class Table:
    """Parallel columns, in the file's order, with no key repeated."""

    path: Path
    keys: list[str]
    values: list[str]
    lines: Sequence[int]

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def malformed(self, row: int, form: str) -> UserError:
        return _malformed(self.place(row), f"{self.keys[row]} {self.values[row]}", form)

    def rows_of(self, wanted: Sequence[str]) -> Sequence[int]:
        """The row of each wanted key, or -1."""
        if wanted == self.keys:
            return range(len(wanted))
        row_of = {key: row for row, key in enumerate(self.keys)}
        return [row_of.get(key, -1) for key in wanted]


def read_table(path: Path, form: str) -> Table:
    """`form` shows in messages what a line should be, such as '<utterance> <speaker>'."""
    keys, values, lines = [], [], array("q")
    for number, line in numbered_lines(path):
        fields = line.split(None, 1)
        if len(fields) < 2:
            raise _malformed(f"{path}, line {number}", line, form)
        keys.append(fields[0])
        values.append(fields[1])
        lines.append(number)
    table = Table(path, keys, values, lines)
    refuse_repeats(table)
    return table


def refuse_repeats(table: Table) -> None:
    if len(set(table.keys)) == len(table.keys):
        return
    first_row: dict[str, int] = {}
    for row, key in enumerate(table.keys):
        if (first := first_row.setdefault(key, row)) != row:
            raise UserError(
                f"{table.place(row)} repeats the id '{key}' of line {table.lines[first]}. "
                "Remove or rename one of them."
            )


def is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 15


def _malformed(place: str, line: str, form: str) -> UserError:
    return UserError(f"{place} is '{line[:200]}'. Write it as {form}.")
