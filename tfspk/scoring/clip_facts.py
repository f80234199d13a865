"""What is known of clips besides their embeddings: speakers, enrolments, durations, metadata."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import digits
from typing import TypeVar

from tfspk.base.errors import did_you_mean, some_of
from tfspk.base.tables import Table, column_name
from tfspk.corpus.assemble import speaker_name
from tfspk.corpus.listings import SECONDS_IN, warn_of_lookalikes
from tfspk.scoring.errors import malformed
from tfspk.scoring.trials import check_parts, is_part_column

log = logging.getLogger(__name__)

Value = TypeVar("Value")

# These are column titles as `column_name` gives them. If a table has several, the earliest wins.
_KEYS = ("id", "clip", "utterance", "path", "file")
_CLIP_IDS = ("utteranceid", "uttid", "utt", "clipid", "segmentid", "segment", "fileid")
_CLIP_NAMES = (*_KEYS, *_CLIP_IDS, "filename", "filepath", "audiopath", "audio", "wav")
_SPEAKER_IDS = ("speakerid", "speaker", "spkid", "spk")
_SPEAKER_NAMES = (*_SPEAKER_IDS, "speakername", "clientid", "subjectid", "label")
_MODEL_NAMES = ("modelid", "model", "enrolid", "enrollid", "enrol", "enroll", *_SPEAKER_NAMES)
_ENROLLED = re.compile(rf"(?:enroll?(?:ment)?)?(?:{'|'.join(_CLIP_NAMES)})s?\d*")
_DURATION = re.compile(r"(?:duration|dur|length|(?=sec|ms$))(?P<unit>.*)")
_FORM = "Write '{}', with double quotes around a name with spaces."


@dataclass(frozen=True)
class ClipFacts:
    """What is known of the clips. Each mapping is optional, and is keyed by clip id."""

    speakers: Mapping[str, str] | None = None  # The confidence intervals resample speakers.
    seconds: Mapping[str, float] | None = None  # The report and a calibration may use durations.
    groups: Mapping[str, str] | None = None  # A metadata column. Its keys may be speakers.
    group_title: str = "group"  # The report's name for that column.
    refused: frozenset[str] = frozenset()  # The clips that `verify` would never accept.
    sessions: Mapping[str, object] | None = None  # A clip whose session is unknown is absent.


def read_speakers(path: Path) -> dict[str, str]:
    """Reads lines of `clip speaker`, Kaldi's utt2spk, or those columns under a heading."""
    table = Table(path, _speakers_heading, _FORM.format("clip speaker"))
    key, value = table.position(*_CLIP_NAMES) or 0, table.position(*_SPEAKER_NAMES)
    return _labels(table, _pairs(table, key, 1 if value is None else value))


def read_seconds(path: Path) -> dict[str, float]:
    """Reads lines of `clip seconds`, Kaldi's utt2dur, or those columns under a heading."""
    table = Table(path, _durations_heading, _FORM.format("clip seconds"))
    key, value, unit = 0, 1, 1.0
    for column, name in enumerate(table.names):
        if match := _DURATION.fullmatch(name):
            if match["unit"] not in SECONDS_IN:
                title = table.heading[column]
                cause = f"{table.place(table.line)}: the column '{title}' has an unknown unit."
                raise malformed(path, cause, "Give 'duration' in seconds, or 'duration_ms'.")
            named, first_other = table.position(*_CLIP_NAMES), 1 if column == 0 else 0
            key = first_other if named is None else named
            value, unit = column, SECONDS_IN[match["unit"]]
            break
    rows = []
    for line, clip, cell in _pairs(table, key, value):
        try:
            seconds = table.number(cell) * unit
            if not 0 < seconds < math.inf:
                raise ValueError("Write seconds above 0, as in 3.5")
        except ValueError as error:
            cause = f"{table.place(line)}: {cell!r} is not a duration."
            raise malformed(path, cause, f"{error}.") from error
        rows.append((line, clip, seconds))
    return _unique(table, rows)


def read_groups(path: Path, column: str | None = None) -> dict[str, str]:
    """Reads one named column of a table keyed by clip id or by speaker.

    The keys are under a heading such as 'id', or else in the first column. Without `column`, the
    file has two columns, like Kaldi's spk2gender.
    """
    if column is None:
        form = _FORM.format("id value") + " For a wider table, name a column in `by`."
        table = Table(path, _two_column_heading, form)
        columns = [at for at, name in enumerate(table.names) if name] or [0, 1]
        return _labels(table, _pairs(table, *columns))

    def heading_with_column(names: list[str]) -> int:
        return 1 + _keyed_heading(names) if len(names) > 1 and column_name(column) in names else 0

    table = Table(path, heading_with_column, "", needs_heading=True)
    if not table.heading:
        titles = Table(path, _keyed_heading, "").heading or next(table.rows(), (0, []))[1]
        remedy = did_you_mean(column, titles) if titles[1:] else "Name the columns on line 1."
        raise malformed(path, f"{path} has no column '{column}'.", remedy)
    exact = [at for at, title in enumerate(table.heading) if title.lower() == column.lower()]
    value = exact[0] if len(exact) == 1 else table.position(column_name(column)) or 0
    key = next((table.names.index(name) for name in _KEYS if name in table.names), None)
    if key is None:
        _, first_row = next(table.rows(()), (0, []))
        key = next((at for at, cell in enumerate(first_row) if cell and at != value), 0)
    rows = [(line, cells[key], cells[value]) for line, cells in table.rows([key, value])]
    if keyless := [str(line) for line, name, _ in rows if not name]:
        log.warning("%s: skipped for naming nobody: line %s.", path, some_of(keyless))
    named = ((line, name, " ".join(cell.split())) for line, name, cell in rows if name)
    return _labels(table, named)


def read_enrolment(path: Path) -> dict[str, list[str]]:
    """Reads lines of `speaker clip clip ...`, Kaldi's spk2utt, or those columns under a heading.

    A speaker may take several lines.
    """
    table = Table(path, _enrolment_heading, "Write 'speaker clip clip ...'.")
    key, columns = _enrolment_columns(table) if table.heading else (0, [])
    clips: dict[str, list[str]] = {}
    for line, cells in table.rows([key, *columns] if table.heading else None):
        # Cells that have no title above them are clips too.
        names = [cells[at] for at in columns] + cells[table.width if columns else 1 :]
        if not cells[key] or not any(names):
            raise table.malformed(line, cells)
        clips.setdefault(speaker_name(cells[key]), []).extend(filter(None, names))
    if not clips:
        raise malformed(path, f"{path} enrols nobody.", "Write lines of 'speaker clip clip ...'.")
    return {speaker: list(dict.fromkeys(names)) for speaker, names in clips.items()}


def _enrolment_columns(table: Table) -> tuple[int, list[int]]:
    """The column of the speaker, and the columns of their clips."""
    key = table.position(*_MODEL_NAMES) or 0
    others = {at: name for at, name in enumerate(table.names) if name and at != key}
    stems = {at: name.rstrip(digits) for at, name in others.items() if _ENROLLED.fullmatch(name)}
    # 'clip1' and 'clip2' are two clips, but 'utterance' and 'path' are two names for one clip.
    chosen = next((stem for stem in stems.values() if stem != "id"), "id")
    columns = [at for at, stem in stems.items() if stem == chosen]
    check_parts(table, columns[0], columns[0])
    if unused := [at for at in others if at not in columns and not is_part_column(others[at])]:
        titles = some_of([f"'{table.heading[at]}'" for at in unused])
        log.warning("%s: these columns are not used: %s.", table.path, titles)
    return key, columns


# `Table` finds a heading with the next five functions. Each counts the titles that it knows in a
# line, and gives 0 if the line is not a heading.


def _speakers_heading(names: list[str]) -> int:
    return 2 if set(names) & set(_CLIP_NAMES) and set(names) & set(_SPEAKER_NAMES) else 0


def _durations_heading(names: list[str]) -> int:
    if set(names) & set(_CLIP_NAMES) and any(map(_DURATION.fullmatch, names)):
        return 2
    return int(len(names) == 2 and names[1].startswith(("dur", "sec")))


def _keyed_heading(names: list[str]) -> int:
    return int(len(names) > 1 and any(name in _CLIP_NAMES + _SPEAKER_NAMES for name in names))


def _two_column_heading(names: list[str]) -> int:
    filled = list(filter(None, names))
    return int(len(filled) == 2 and filled[0] in _CLIP_NAMES + _SPEAKER_NAMES)


def _enrolment_heading(names: list[str]) -> int:
    key = next((name for name in _MODEL_NAMES if name in names), None)
    clips = [name for name in names if name != key and _ENROLLED.fullmatch(name)]
    # 'speaker utt1 utt2' may be a line of spk2utt.
    return 2 if key and not all(re.fullmatch(r"utt\d+", name) for name in clips) else 0


def _pairs(table: Table, key: int, value: int) -> Iterator[tuple[int, str, str]]:
    """Each row's line number, and its cells in the columns `key` and `value`."""
    for line, cells in table.rows([key, value]):
        is_too_wide = any(cells[table.width :]) if table.heading else len(cells) != 2
        if is_too_wide or not (cells[key] and cells[value]):
            raise table.malformed(line, cells)
        yield line, cells[key], cells[value]


def _labels(table: Table, rows: Iterable[tuple[int, str, str]]) -> dict[str, str]:
    labels = _unique(table, ((line, key, speaker_name(label)) for line, key, label in rows))
    warn_of_lookalikes(table.path, labels.values())
    return labels


def _unique(table: Table, rows: Iterable[tuple[int, str, Value]]) -> dict[str, Value]:
    """The value of each key. A key may be repeated, but only with the same value."""
    seen: dict[str, tuple[int, Value]] = {}
    for line, key, value in rows:
        first_line, first = seen.setdefault(key, (line, value))
        if first != value:
            clash = f"'{key}' is '{value}' here and '{first}' on line {first_line}"
            raise malformed(table.path, f"{table.place(line)}: {clash}.", "Keep one of them.")
    if not seen:
        raise malformed(table.path, f"{table.path} is empty.", "Give one line for each clip.")
    return {key: value for key, (_, value) in seen.items()}
