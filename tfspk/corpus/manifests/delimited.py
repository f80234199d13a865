"""A CSV or TSV manifest: a path and a speaker in each row, and optionally a session and times."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfspk.base.errors import UserError, some_of
from tfspk.base.text import read_text
from tfspk.corpus.assemble import speaker_name
from tfspk.corpus.clips import Clip, clip_id, index_clips
from tfspk.corpus.locations import path_resolver
from tfspk.corpus.manifests.cells import find_header, numbered_rows, parse_time
from tfspk.corpus.options import Options
from tfspk.corpus.table import Corpus

log = logging.getLogger(__name__)

# Each column's names, in lower case without punctuation. Of several, the earliest here wins.
_NAMES = {
    "path": "path audiopath audiofilepath filepath wavpath audiofile wavfile wavfilename wav "
    "filename file audio",
    "speaker": "speakerid speaker spkid spk speakername clientid label scenelabel",
    "session": "sessionid session",
    "id": "utteranceid uttid",
    "start": "start starttime begin begintime offset",
    "end": "end endtime stop stoptime",
    "duration": "duration",
}
_TIMES = ("start", "end", "duration")
_UNITS = {"": 1.0, "s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 0.001}
# Each accepted header: its column, and for a time the seconds in its unit.
_HEADERS = {
    name + unit: (column, seconds)
    for column, names in _NAMES.items()
    for name in names.split()
    for unit, seconds in (_UNITS if column in _TIMES else {"": 1.0}).items()
}
_TIME_WORDS = {"start", "begin", "offset", "end", "stop"}
# What R, databases and spreadsheets write for a missing value.
_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "None", "\\N", "-"}


@dataclass(frozen=True)
class _Column:
    position: int
    title: str
    unit: float


def read_delimited(path: Path, options: Options) -> Corpus:
    return index_clips(str(path), parse_delimited(path, options.need_speakers), options)


def parse_delimited(path: Path, need_speakers: bool, root: Path | None = None) -> list[Clip]:
    """`root` is as for `path_resolver`."""
    lines = read_text(path).split("\n")
    found = find_header(lines, _count_known)
    if found is None:
        first = next((line for line in lines if line.strip()), None)
        if first is None:
            return []
        raise UserError(
            f"{path} is not a manifest: no header has a 'path' column (it starts {first[:80]!r}). "
            "Start it with a line such as: path,speaker"
        )
    rows = numbered_rows(path, lines, *found)
    number, header = next(rows)
    columns = _columns(f"{path}, line {number}", header, need_speakers)
    records = list(_records(path, rows, header, columns))
    resolve = path_resolver(path, [record["path"] for _, record in records], root)
    # Spreadsheets separate with semicolons exactly where they write decimal commas.
    decimal_comma = found[1] == ";"
    clips = []
    for place, record in records:
        start, end = _span(place, record, columns, decimal_comma)
        name = record.get("id") or clip_id(record["path"], start, end)
        speaker, session = record.get("speaker"), record.get("session")
        location = resolve(record["path"])
        clips.append(Clip(name, location, speaker, session, start or 0.0, end, listed_at=place))
    _warn_of_lookalikes(path, {speaker_name(clip.speaker) for clip in clips if clip.speaker})
    return clips


def _warn_of_lookalikes(path: Path, names: set[str]) -> None:
    """They may be typing slips, or real ids such as 'aB3' and 'Ab3', so they are not merged."""
    first_of: dict[str, str] = {}
    pairs = []
    for name in sorted(names):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if first_of.setdefault(plain, name) != name:
            pairs.append(f"'{first_of[plain]}' and '{name}'")
    if pairs:
        log.warning("%s has labels that look alike and count as two: %s.", path, some_of(pairs))


def _words(title: str) -> list[str]:
    return re.findall(r"[^\W_]+", title.lower())


def _count_known(cells: list[str]) -> int:
    known = {_HEADERS[name][0] for cell in cells if (name := "".join(_words(cell))) in _HEADERS}
    return len(known) if "path" in known else 0


def _columns(place: str, header: Sequence[str], need_speakers: bool) -> dict[str, _Column]:
    names = ["".join(_words(title)) for title in header]
    columns: dict[str, _Column] = {}
    for name, (column, unit) in _HEADERS.items():
        if name in names and column not in columns:
            if names.count(name) > 1:
                raise UserError(f"{place} has two '{name}' columns. Remove or rename one.")
            columns[column] = _Column(names.index(name), header[names.index(name)], unit)
    if need_speakers and "speaker" not in columns:
        raise UserError(
            f"{place} has no speaker column among: {', '.join(header)}. "
            "Name one of them 'speaker', or add it."
        )
    if "start" not in columns:
        # On its own, a duration only describes the file.
        columns.pop("duration", None)
    if not ("start" in columns and columns.keys() & {"end", "duration"}):
        for title, name in zip(header, names, strict=True):
            if name not in _HEADERS and _TIME_WORDS.intersection(_words(title)):
                raise UserError(
                    f"{place}: the column '{title}' may hold times, in an unknown unit. Give "
                    "'start' and 'end' in seconds, or rename the column if it holds none."
                )
    return columns


def _records(
    path: Path,
    rows: Iterator[tuple[int, list[str]]],
    header: list[str],
    columns: dict[str, _Column],
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place in the file, and those of its known cells that have a value."""
    for number, cells in rows:
        place = f"{path}, line {number}"
        is_comment = cells[0].startswith("#") and (len(cells) < len(header) or not any(cells[1:]))
        # Joining two manifests repeats the header.
        if is_comment or cells == header:
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{place} has {len(cells)} cells, and the header has {len(header)}. "
                "Put quotes around any value that holds the separator."
            )
        record = {
            name: cells[column.position]
            for name, column in columns.items()
            if column.position < len(cells) and cells[column.position] not in _MISSING
        }
        if "path" not in record:
            raise UserError(f"{place} has no path: {cells}. Add one, or remove the line.")
        yield place, record


def _span(
    place: str, record: dict[str, str], columns: dict[str, _Column], decimal_comma: bool
) -> tuple[float | None, float | None]:
    """The start and end in seconds, where given."""

    def seconds(name: str) -> float | None:
        if name not in record:
            return None
        try:
            unit = 1 if ":" in record[name] else columns[name].unit
            return parse_time(record[name], decimal_comma) * unit
        except ValueError as error:
            title = columns[name].title
            raise UserError(f"{place}: {title} is '{record[name]}'. {error}.") from error

    start, end = seconds("start"), seconds("end")
    if start is None and end is not None and "start" in columns:
        raise UserError(f"{place} has an end and no start. Give both, or neither for a whole file.")
    if start is not None and end is None and (duration := seconds("duration")) is not None:
        end = start + duration
    if end is not None and end < (start or 0):
        raise UserError(f"{place} ends at {end:g} s, before its start at {start:g} s. Correct it.")
    return start, end
