"""Script files such as feats.scp, which say where each utterance's matrix is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.corpus.kaldi.tables import Table, is_count
from tfspk.corpus.locations import Command, Location, allowed_command, path_resolver

FORM = "<utterance> <archive>:<byte offset>, optionally followed by [<first row>:<last row>]"

_SPAN = r"(?:(\d{1,9}):(\d{1,9})|:)?"
_RANGE = re.compile(rf"(.+)\[{_SPAN}(?:,{_SPAN})?\]")


@dataclass(frozen=True)
class Script:
    """Entry `i` is at `offsets[i]` in `locations[archives[i]]`.

    `ranges` holds the rows and columns of those entries that are part of a matrix.
    """

    locations: list[Location]
    archives: NDArray[np.int64]
    offsets: NDArray[np.int64]
    ranges: dict[int, tuple[slice, slice]]

    def location(self, entry: int) -> Location:
        return self.locations[self.archives[entry]]


def parse_script(table: Table, rows: Sequence[int], allow_commands: bool) -> Script:
    """The script of these rows of the table, in this order."""
    number_of: dict[Location, int] = {}
    archives, offsets = np.zeros((2, len(rows)), np.int64)
    ranges = {}
    for entry, row in enumerate(rows):
        value = table.values[row]
        if value.endswith("]"):
            value, ranges[entry] = _split_range(table, row)
        location: Location | None = piped(value, table, row, allow_commands)
        if location is None:
            location, _, offset = value.rpartition(":")
            if location and is_count(offset):
                offsets[entry] = int(offset)
            else:
                location = value  # A file that holds one matrix and no key.
        archives[entry] = number_of.setdefault(location, len(number_of))
    resolve = path_resolver(table.path, [each for each in number_of if isinstance(each, str)])
    locations = [resolve(each) if isinstance(each, str) else each for each in number_of]
    return Script(locations, archives, offsets, ranges)


def piped(value: str, table: Table, row: int, allow_commands: bool) -> Command | None:
    """The command of an entry that ends in '|', or None for any other."""
    if not value.endswith("|"):
        return None
    return allowed_command(value[:-1].strip(), table.place(row), allow_commands)


def _split_range(table: Table, row: int) -> tuple[str, tuple[slice, slice]]:
    found = _RANGE.fullmatch(table.values[row])
    if not found:
        raise table.malformed(row, FORM)
    spans = []
    for first, last in (found.group(2, 3), found.group(4, 5)):
        if first and int(last) < int(first):
            raise table.malformed(row, FORM)
        # Kaldi's ranges include their end.
        spans.append(slice(int(first), int(last) + 1) if first else slice(None))
    return found[1], (spans[0], spans[1])
