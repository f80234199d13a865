"""Reading Kaldi's text tables: lines of a key, white space, and a value."""

import logging
import math
import re
import sys
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.locations import Command, Location
from tfspk.base.errors import UserError, counted, some_of
from tfspk.base.text import lines_of, read_text
from tfspk.corpus.kaldi.archives import archive_cache, read_entry, read_layout
from tfspk.corpus.listings import allowed_command, path_resolver
from tfspk.corpus.rejects import malformed

log = logging.getLogger(__name__)

SCRIPT_FORM = "<utterance> <archive>:<byte offset>, optionally followed by [<first row>:<last row>]"
SEGMENT_FORM = "<utterance> <recording> <start> <end>, in seconds, with the end after the start"

_SPAN = r"(?:(\d{1,9}):(\d{1,9})|:)?"
_RANGE = re.compile(rf"(.+)\[{_SPAN}(?:,{_SPAN})?\]")


@dataclass(frozen=True)
class KaldiTable:
    """Parallel columns, in the file's order, with no key repeated.

    `path` is None for a table that stands alone, as an rspecifier's does, with no directory.
    """

    name: str
    path: Path | None
    keys: list[str]
    values: list[str]
    lines: Sequence[int]

    def __post_init__(self) -> None:
        if len(set(self.keys)) == len(self.keys):
            return
        first_row: dict[str, int] = {}
        for row, key in enumerate(self.keys):
            if (first := first_row.setdefault(key, row)) != row:
                place = self.place(row)
                cause = f"{place} repeats the id '{key}' of line {self.lines[first]}."
                raise malformed(place, cause, "Remove or rename one of them.")

    def place(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"

    def malformed(self, row: int, form: str) -> UserError:
        return _bad_line(self.place(row), f"{self.keys[row]} {self.values[row]}", form)

    def rows_of(self, wanted: Sequence[str]) -> Sequence[int]:
        """The row of each wanted key, or -1."""
        if wanted == self.keys:
            return range(len(wanted))
        row_of = {key: row for row, key in enumerate(self.keys)}
        return [row_of.get(key, -1) for key in wanted]

    def beside(self, name: str) -> Path | None:
        """Another file of the table's directory, if it is there."""
        sibling = self.path and self.path.with_name(name)
        return sibling if sibling and sibling.exists() else None

    def resolver(self, paths: Sequence[str]) -> Callable[[str], str]:
        return path_resolver(self.path or Path("-"), paths)

    def command(self, row: int, value: str, allow_commands: bool) -> Command | None:
        """The command of a value that ends in '|', or None for any other."""
        if not value.endswith("|"):
            return None
        return allowed_command(value[:-1].strip(), self.place(row), allow_commands)


@dataclass(frozen=True)
class Script:
    """A parsed .scp file: entry `i` is at byte `offsets[i]` of `locations[archives[i]]`.

    `ranges` holds the rows and columns of those entries that are part of a matrix.
    """

    locations: list[Location]
    archives: NDArray[np.int64]
    offsets: NDArray[np.int64]
    ranges: dict[int, tuple[slice, slice]]

    def location(self, entry: int) -> Location:
        return self.locations[self.archives[entry]]


def read_table(path: Path, form: str, is_valid: Callable[[str], bool] | None = None) -> KaldiTable:
    """Reads a table, and refuses a line whose value fails `is_valid`.

    `form` tells messages what a line should be, as in '<utterance> <speaker>'.
    """
    table = parse_table(read_text(path), str(path), form, path)
    if is_valid is not None:
        for row, value in enumerate(table.values):
            if not is_valid(value):
                raise table.malformed(row, form)
    return table


def parse_table(text: str, name: str, form: str, path: Path | None = None) -> KaldiTable:
    keys, values, lines = [], [], array("q")
    for number, line in lines_of(text):
        fields = line.split(None, 1)
        if len(fields) < 2:
            raise _bad_line(f"{name}, line {number}", line, form)
        keys.append(fields[0])
        values.append(fields[1])
        lines.append(number)
    return KaldiTable(name, path, keys, values, lines)


def parse_script(table: KaldiTable, rows: Sequence[int], allow_commands: bool) -> Script:
    """Parses these rows of an .scp table, in this order."""
    number_of: dict[Location, int] = {}
    archives, offsets = np.zeros((2, len(rows)), np.int64)
    ranges = {}
    for entry, row in enumerate(rows):
        value = table.values[row]
        if value.endswith("]"):
            value, ranges[entry] = _split_range(table, row)
        location: Location | None = table.command(row, value, allow_commands)
        if location is None:
            location, _, offset = value.rpartition(":")
            if location and is_count(offset):
                offsets[entry] = int(offset)
            else:
                location = value  # A file that holds one matrix and no key.
        archives[entry] = number_of.setdefault(location, len(number_of))
    resolve = table.resolver([path for path in number_of if isinstance(path, str)])
    locations = [resolve(source) if isinstance(source, str) else source for source in number_of]
    return Script(locations, archives, offsets, ranges)


def read_scp(path: Path) -> Iterator[tuple[str, NDArray[np.floating]]]:
    """As `read_ark`, for the whole entries that a script points to. It runs no command."""
    table = read_table(path, "<id> <archive>:<byte offset>", lambda value: value[-1] not in "|]")
    open_archive = archive_cache()
    script = parse_script(table, range(len(table.keys)), allow_commands=False)
    for row, key in enumerate(table.keys):
        archive = open_archive(script.location(row))
        yield key, read_entry(archive, read_layout(archive, int(script.offsets[row])))


def parse_segment(table: KaldiTable, row: int) -> tuple[str, float, float | None, int | None]:
    """A row's recording, start, end and channel. Kaldi's end of -1 becomes None."""
    try:
        recording, first, last, *rest = table.values[row].split()
        start, end = float(first), float(last)
    except ValueError:
        raise table.malformed(row, SEGMENT_FORM) from None
    ordered = 0 <= start < math.inf and (end == -1 or start <= end < math.inf)
    if not ordered or len(rest) > 1 or not all(map(is_count, rest)):
        raise table.malformed(row, SEGMENT_FORM)
    return recording, start, None if end == -1 else end, int(rest[0]) if rest else None


def speakers_beside(utterances: KaldiTable, needed: bool) -> list[str] | None:
    """The speaker of each key of `utterances`, from utt2spk or spk2utt; None if unlabelled."""
    if path := utterances.beside("utt2spk"):
        form = "<utterance> <speaker>, with no white space inside either"
        table = read_table(path, form, lambda speaker: len(speaker.split()) == 1)
    elif path := utterances.beside("spk2utt"):
        table = _read_spk2utt(path)
    elif needed and utterances.path:
        folder = utterances.path.parent
        remedy = "Add a utt2spk with lines of <utterance> <speaker>."
        cause = f"{folder} has neither utt2spk nor spk2utt, so its speakers are unknown."
        raise UserError(cause, remedy, path=folder, code="not_found")
    else:
        return None
    rows = table.rows_of(utterances.keys)
    if nameless := [number for number, row in enumerate(rows) if row < 0]:
        problem = (
            f"{utterances.place(nameless[0])}: the utterance '{utterances.keys[nameless[0]]}' has "
            f"no speaker in {table.path} ({len(nameless):,} of {len(rows):,} have none)."
        )
        if needed:
            raise malformed(utterances.name, problem, "Add it there, or remove it.")
        log.warning("%s Treating the data as unlabelled.", problem)
        return None
    if len(table.keys) > len(rows):
        absent = sorted(set(table.keys).difference(utterances.keys))
        count, other = counted(len(absent), "utterance"), Path(utterances.name).name
        log.warning("%s names %s that %s lacks: %s.", table.path, count, other, some_of(absent))
    return [sys.intern(table.values[row]) for row in rows]


def is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 15


def _read_spk2utt(path: Path) -> KaldiTable:
    """Reads spk2utt and inverts it, so that it looks like utt2spk."""
    table = read_table(path, "<speaker> <utterance> <utterance> ...")
    keys, speakers, lines = [], [], []
    for speaker, value, line in zip(table.keys, table.values, table.lines, strict=True):
        utterances = value.split()
        keys += utterances
        speakers += [speaker] * len(utterances)
        lines += [line] * len(utterances)
    return replace(table, keys=keys, values=speakers, lines=lines)


def _split_range(table: KaldiTable, row: int) -> tuple[str, tuple[slice, slice]]:
    found = _RANGE.fullmatch(table.values[row])
    if not found:
        raise table.malformed(row, SCRIPT_FORM)
    spans = []
    for first, last in (found.group(2, 3), found.group(4, 5)):
        if first and int(last) < int(first):
            raise table.malformed(row, SCRIPT_FORM)
        # Kaldi's ranges include their end.
        spans.append(slice(int(first), int(last) + 1) if first else slice(None))
    return found[1], (spans[0], spans[1])


def _bad_line(place: str, line: str, form: str) -> UserError:
    return malformed(place, f"{place} is '{line[:200]}'.", f"Write it as {form}.")
