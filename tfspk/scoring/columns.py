"""Text files of a few columns: trial lists, scores, speaker maps."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.base.text import read_text

_QUOTED = re.compile(r'"[^"]*"')
_FIELD = re.compile(r'"((?:[^"]|"")*)"(?=\s|$)|(\S+)')
_NEEDS_QUOTES = re.compile(r'[\s",;]|^#')
_UNWRITABLE = re.compile(r"[\r\n\0\ufeff\ud800-\udfff]")
_EXCEL_SEPARATOR = re.compile(r"sep=([,;])")
_CHARACTERS_IN_A_BLOCK = 1 << 16


def read_rows(path: Path, has_heading: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and fields, less blank lines and comments ('# ...').

    The first line decides between spaces, tabs, commas and semicolons. A field that holds the
    separator is in double quotes, as in CSV.
    """
    return rows_of(read_text(path), path, has_heading)


def rows_of(text: str, path: Path, has_heading: bool = False) -> Iterator[tuple[int, list[str]]]:
    """`read_rows`, for text already read from `path`."""
    separator = None
    lines = itertools.chain.from_iterable(block.split("\n") for block in blocks_of(text))
    for number, line in enumerate(map(str.strip, lines), start=1):
        if not line or (line[0] == "#" and not line[1:2].strip()):
            continue
        if separator is None:
            if declared := _EXCEL_SEPARATOR.fullmatch(line):
                separator = declared[1]
                continue
            if not line.strip(",;"):
                continue
            separator = _separator_of(line, has_heading)
        if separator == " " or (separator == "\t" and "\t" not in line):
            yield number, _split_quoted(line) if '"' in line else line.split()
        elif fields := _split_at(separator, line, f"{path}, line {number}"):
            yield number, fields


def blocks_of(text: str) -> Iterator[str]:
    """Runs of whole lines without the last line end, so that a long file is never split at once."""
    start = 0
    while start < len(text):
        end = text.find("\n", min(start + _CHARACTERS_IN_A_BLOCK, len(text) - 1))
        end = len(text) if end < 0 else end
        yield text[start:end]
        start = end + 1


def is_plain(text: str) -> bool:
    """Whether `rows_of` would do no more to each line than split it at white space."""
    return not any(mark in text for mark in '"#,;') and not ("\t" in text and " " in text)


def quoted(name: str) -> str:
    """`name` as one field of a space-separated line."""
    if not name or _UNWRITABLE.search(name):
        raise UserError(f"The id {name!r} is not one line of text. Rename it.")
    return '"' + name.replace('"', '""') + '"' if _NEEDS_QUOTES.search(name) else name


def shown(fields: list[str]) -> str:
    """A row, short enough for a message."""
    line = " ".join(fields)
    return repr(line if len(line) <= 120 else line[:120] + "...")


def _separator_of(line: str, is_heading: bool) -> str:
    bare = _QUOTED.sub("x", line)
    if "\t" in bare:
        return "\t"
    if is_heading and re.search("[;,]", bare):
        return max(";,", key=bare.count)
    # Ids may hold commas and spaces alike: the one that cuts the line into more parts separates.
    for separator in ";,":
        parts = bare.split(separator)
        words = re.sub(rf"\s*{separator}\s*", separator, bare).split()
        if len(parts) > len(words) or (len(parts) > 2 and _is_short_word(parts[0], parts[-1])):
            return separator
    return " "


def _is_short_word(*parts: str) -> bool:
    """Whether one of `parts` looks like a label or a heading, which no piece of a path does."""
    return any(part.strip().isalnum() for part in parts)


def _split_quoted(line: str) -> list[str]:
    return [bare or inside.replace('""', '"') for inside, bare in _FIELD.findall(line)]


def _split_at(separator: str, line: str, where: str) -> list[str]:
    try:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise UserError(f"{where}: {error}. Close each quote on its own line.") from error
    fields = [field.strip() for field in fields]
    while fields and not fields[-1]:  # Spreadsheets pad rows with empty cells.
        fields.pop()
    return fields
