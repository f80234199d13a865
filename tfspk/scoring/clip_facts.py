"""What is known of clips besides their embeddings: speakers, durations, a metadata column."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tfspk.base.errors import UserError, did_you_mean
from tfspk.scoring.columns import read_rows, shown

_KEY_HEADINGS = ("id", "clip", "utterance", "path", "file")


@dataclass(frozen=True)
class ClipFacts:
    """Each mapping is optional, and keyed by clip id.

    Attributes:
        speakers: For the confidence intervals.
        seconds: For the report, and for a calibration that uses durations.
        groups: A metadata column for the report. It may be keyed by speaker instead.
        group_title: That column's name.
    """

    speakers: Mapping[str, str] | None = None
    seconds: Mapping[str, float] | None = None
    groups: Mapping[str, str] | None = None
    group_title: str = "group"


def read_speakers(path: Path) -> dict[str, str]:
    """Reads lines of `clip speaker`, Kaldi's utt2spk."""
    return _unique(path, _pairs(path, "clip speaker"))


def read_seconds(path: Path) -> dict[str, float]:
    """Reads lines of `clip seconds`, Kaldi's utt2dur."""
    rows = list(_pairs(path, "clip seconds"))
    if rows and rows[0][2].lower().startswith(("dur", "sec")):
        del rows[0]
    for number, _, value in rows:
        try:
            is_duration = 0 < float(value) < math.inf
        except ValueError:
            is_duration = False
        if not is_duration:
            raise UserError(
                f"{path}, line {number}: {value!r} is not a duration. "
                "Write seconds above 0 with a decimal point, as in 3.5."
            )
    return {clip: float(value) for clip, value in _unique(path, rows).items()}


def read_groups(path: Path, column: str | None = None) -> dict[str, str]:
    """Reads one named column of a table keyed by clip id or by speaker.

    The keys are under a heading such as 'id', or else in the first column. Without `column`, the
    file has two columns, like Kaldi's spk2gender.
    """
    if column is None:
        return _unique(path, _pairs(path, "id value", " For a wider table, name a column in --by."))
    rows = read_rows(path, has_heading=True)
    _, heading = next(rows, (0, []))
    names = [name.lower() for name in heading]
    if column.lower() not in names:
        advice = did_you_mean(column, heading) if heading[1:] else "Name the columns on line 1."
        raise UserError(f"{path} has no column '{column}'. {advice}")
    if names.count(column.lower()) > 1:
        raise UserError(f"{path} has several columns named '{column}'. Rename all but one.")
    key = next((names.index(name) for name in _KEY_HEADINGS if name in names), 0)
    position, cells = names.index(column.lower()), []
    for number, fields in rows:
        if len(fields) > len(heading):
            raise UserError(
                f"{path}, line {number}: {shown(fields)} has {len(fields)} cells under "
                f"{len(heading)} headings. Put double quotes around cells that hold the separator."
            )
        fields += [""] * (len(heading) - len(fields))
        if fields[key]:
            cells.append((number, fields[key], " ".join(fields[position].split())))
    return _unique(path, cells)


def _pairs(path: Path, form: str, advice: str = "") -> Iterator[tuple[int, str, str]]:
    for number, fields in read_rows(path):
        if len(fields) != 2 or not fields[0]:
            raise UserError(
                f"{path}, line {number}: found {shown(fields)}. Write '{form}', with double "
                f"quotes around a name with spaces.{advice}"
            )
        yield number, fields[0], fields[1]


def _unique(path: Path, rows: Iterable[tuple[int, str, str]]) -> dict[str, str]:
    values: dict[str, str] = {}
    for number, key, value in rows:
        if values.setdefault(key, value) != value:
            raise UserError(
                f"{path}, line {number}: '{key}' is '{value}' here and '{values[key]}' above. "
                "Keep one of them."
            )
    if not values:
        raise UserError(f"{path} is empty. Give one line for each clip.")
    return values
