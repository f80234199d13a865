"""The cells of a delimited table, however a spreadsheet or a person saved it."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tfspk.base.errors import UserError

SEPARATORS = ("\t", ",", ";", "|", " ")
_MAX_TITLE_LINES = 50
_CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)", re.ASCII)
_DECIMAL = re.compile(r"\+?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,2})?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}", re.ASCII)
_MAX_NUMBER_LENGTH = 40


def find_header(
    lines: Sequence[str], is_header: Callable[[list[str]], int]
) -> tuple[int, str] | None:
    """The index of the header line and its separator.

    `is_header` counts the known column names among cells, or gives 0. The line with the most
    wins, so a title that happens to hold the word 'file' or 'audio' does not.
    """
    best, most = None, 0
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for separator in SEPARATORS:
            if (known := is_header(_split_line(line, separator))) > most:
                best, most = (index, separator), known
    return best


def numbered_rows(
    path: Path, lines: Sequence[str], header: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """The header and each later row that is not blank, as stripped cells with a line number."""
    body = lines[header:]
    if separator == "\t" and len({line.count("\t") for line in body if line.strip()}) == 1:
        # No tab or line end needed quoting. Common Voice's sentences have unbalanced quotes.
        for number, line in enumerate(body, start=header + 1):
            if any(cells := [_unquoted(cell.strip()) for cell in line.split("\t")]):
                yield number, cells
        return
    stripped = (line.strip(" ") + "\n" for line in body)
    reader = csv.reader(stripped, delimiter=separator, skipinitialspace=True, strict=True)
    number = header + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield number, cells
            number = header + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number} has a quote that is not closed at the end of its cell "
            f"({error}). Close it, and double any quote inside a quoted cell."
        ) from error


def parse_time(text: str, decimal_comma: bool) -> float:
    """A plain number, or `[h:]m:s` as seconds. Raises ValueError with the remedy.

    `decimal_comma` says that the table is known to write 1.5 as 1,5.
    """
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = clock.groups()
        return 3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", "."))
    if len(text) > _MAX_NUMBER_LENGTH or not _DECIMAL.fullmatch(text):
        raise ValueError("Write a time from 0 up, such as 75.5 or 1:15.5")
    if not decimal_comma and _MAYBE_THOUSANDS.fullmatch(text):
        raise ValueError(f"Write {text.replace(',', '.')} or {text.replace(',', '')}")
    return float(text.replace(",", "."))


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _unquoted(cell: str) -> str:
    quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"').strip() if quoted else cell
