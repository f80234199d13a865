"""What is known of clips besides their embeddings: speakers, enrolments, durations, metadata."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from numpy.typing import NDArray

from tfspk.base.errors import UserError, did_you_mean, some_of
from tfspk.base.tables import Table, column_name
from tfspk.corpus.assemble import speaker_name
from tfspk.corpus.listings import SECONDS_IN, warn_of_lookalikes
from tfspk.scoring.trials import check_parts, is_part_column

log = logging.getLogger(__name__)

Value = TypeVar("Value")

# Titles as `column_name` gives them. Of several, the earliest here wins.
_KEYS = ("id", "clip", "utterance", "path", "file")
_CLIP_NAMES = (
    *_KEYS,
    *("utteranceid", "uttid", "utt", "clipid", "segmentid", "segment", "fileid", "filename"),
    *("filepath", "audiopath", "audio", "wav"),
)
_SPEAKER_NAMES = (
    *("speakerid", "speaker", "spkid", "spk", "speakername", "clientid", "subjectid", "label"),
)
_MODEL_NAMES = ("modelid", "model", "enrolid", "enrollid", "enrol", "enroll", *_SPEAKER_NAMES)
_ENROLLED = re.compile(rf"(?:enroll?(?:ment)?)?(?:{'|'.join(_CLIP_NAMES)})s?\d*")
_DURATION = re.compile(r"(?:duration|dur|length|(?=sec|ms$))(.*)")


@dataclass(frozen=True)
class ClipFacts:
    """Each mapping is optional, and keyed by clip id.

    Attributes:
        speakers: For the confidence intervals.
        seconds: For the report, and for a calibration that uses durations.
        groups: A metadata column for the report. It may be keyed by speaker instead.
        group_title: That column's name.
        bearings: From the calibration's cohort, to decline what `verify` would.
        sessions: Names that differ between a speaker's sessions. Clips of unknown ones are absent.
    """

    speakers: Mapping[str, str] | None = None
    seconds: Mapping[str, float] | None = None
    groups: Mapping[str, str] | None = None
    group_title: str = "group"
    bearings: Mapping[str, NDArray] | None = None
    sessions: Mapping[str, object] | None = None


def read_speakers(path: Path) -> dict[str, str]:
    """Reads lines of `clip speaker`, Kaldi's utt2spk, or those columns under a heading."""
    table = Table(path, _count_clip_and_speaker, _form("clip speaker"))
    key, value = table.position(*_CLIP_NAMES) or 0, table.position(*_SPEAKER_NAMES)
    return _labels(table, _pairs(table, key, 1 if value is None else value))


def read_seconds(path: Path) -> dict[str, float]:
    """Reads lines of `clip seconds`, Kaldi's utt2dur, or those columns under a heading."""
    table = Table(path, _count_clip_and_duration, _form("clip seconds"))
    key, value, unit = 0, 1, 1.0
    for at, found in enumerate(map(_DURATION.fullmatch, table.names)):
        if found and found[1] not in SECONDS_IN:
            raise UserError(
                f"{table.place(table.line)}: the column '{table.heading[at]}' has an unknown "
                "unit. Give 'duration' in seconds, or 'duration_ms'."
            )
        if found:
            named = table.position(*_CLIP_NAMES)
            key, value, unit = int(at == 0) if named is None else named, at, SECONDS_IN[found[1]]
            break
    rows = []
    for line, clip, word in _pairs(table, key, value):
        try:
            if not 0 < (seconds := table.number(word) * unit) < math.inf:
                raise ValueError("Write seconds above 0, as in 3.5")
        except ValueError as error:
            raise UserError(f"{table.place(line)}: {word!r} is not a duration. {error}.") from error
        rows.append((line, clip, seconds))
    return _unique(table, rows)


def read_groups(path: Path, column: str | None = None) -> dict[str, str]:
    """Reads one named column of a table keyed by clip id or by speaker.

    The keys are under a heading such as 'id', or else in the first column. Without `column`, the
    file has two columns, like Kaldi's spk2gender.
    """
    if column is None:
        form = _form("id value") + " For a wider table, name a column in `by`."
        table = Table(path, _count_key_of_two, form)
        columns = [at for at, name in enumerate(table.names) if name] or [0, 1]
        return _labels(table, _pairs(table, *columns))

    def count_known(names: list[str]) -> int:
        return 1 + _count_any_key(names) if len(names) > 1 and column_name(column) in names else 0

    table = Table(path, count_known, "", needs_heading=True)
    if not table.heading:
        titles = (Table(path, _count_any_key, "").heading) or next(table.rows(), (0, []))[1]
        advice = did_you_mean(column, titles) if titles[1:] else "Name the columns on line 1."
        raise UserError(f"{path} has no column '{column}'. {advice}")
    exact = [at for at, title in enumerate(table.heading) if title.lower() == column.lower()]
    value = exact[0] if len(exact) == 1 else table.position(column_name(column)) or 0
    key = next((table.names.index(name) for name in _KEYS if name in table.names), None)
    if key is None:
        _, first = next(table.rows(()), (0, []))
        key = next((at for at, cell in enumerate(first) if cell and at != value), 0)
    rows = [(line, c[key], " ".join(c[value].split())) for line, c in table.rows([key, value])]
    if keyless := [str(line) for line, name, _ in rows if not name]:
        log.warning("%s: skipped for naming nobody: line %s.", path, some_of(keyless))
    return _labels(table, (row for row in rows if row[1]))


def read_enrolment(path: Path) -> dict[str, list[str]]:
    """Reads lines of `speaker clip clip ...`, Kaldi's spk2utt, or those columns under a heading.

    A speaker may take several lines.
    """
    table = Table(path, _count_speaker_and_enrolled, "Write 'speaker clip clip ...'.")
    who, listed = _enrolment_columns(table) if table.heading else (0, [])
    clips: dict[str, dict[str, None]] = {}
    for line, cells in table.rows([who, *listed] if table.heading else None):
        # Cells past the heading go on with the clips.
        names = [*(cells[at] for at in listed), *cells[table.width if listed else 1 :]]
        if not cells[who] or not any(names):
            raise table.malformed(line, cells)
        clips.setdefault(speaker_name(cells[who]), {}).update(dict.fromkeys(filter(None, names)))
    if not clips:
        raise UserError(f"{path} enrols nobody. Write lines of 'speaker clip clip ...'.")
    return {speaker: list(names) for speaker, names in clips.items()}


def _enrolment_columns(table: Table) -> tuple[int, list[int]]:
    who = table.position(*_MODEL_NAMES) or 0
    listed = [at for at, name in enumerate(table.names) if at != who and _ENROLLED.fullmatch(name)]
    # 'clip1' and 'clip2' are two clips; 'utterance' and 'path' are two names for one.
    stem = min((table.names[at].rstrip("0123456789") for at in listed), key=lambda s: s == "id")
    listed = [at for at in listed if table.names[at].rstrip("0123456789") == stem]
    check_parts(table, listed[0], listed[0])
    if unused := [
        f"'{table.heading[at]}'"
        for at, name in enumerate(table.names)
        if name and at not in (who, *listed) and not is_part_column(name)
    ]:
        log.warning("%s: these columns are not used: %s.", table.path, some_of(unused))
    return who, listed


def _count_clip_and_speaker(names: list[str]) -> int:
    has_both = set(names) & {*_CLIP_NAMES} and set(names) & {*_SPEAKER_NAMES}
    return 2 if has_both else 0


def _count_clip_and_duration(names: list[str]) -> int:
    has_key = any(name in _CLIP_NAMES for name in names)
    if has_key and any(map(_DURATION.fullmatch, names)):
        return 2
    return int(len(names) == 2 and names[1].startswith(("dur", "sec")))


def _count_any_key(names: list[str]) -> int:
    return int(len(names) > 1 and any(n in _CLIP_NAMES or n in _SPEAKER_NAMES for n in names))


def _count_key_of_two(names: list[str]) -> int:
    filled = list(filter(None, names))
    return int(len(filled) == 2 and filled[0] in (*_CLIP_NAMES, *_SPEAKER_NAMES))


def _count_speaker_and_enrolled(names: list[str]) -> int:
    who = next((name for name in _MODEL_NAMES if name in names), None)
    clips = [name for name in names if name != who and _ENROLLED.fullmatch(name)] if who else []
    # 'speaker utt1 utt2' may be a line of spk2utt.
    return 2 if clips and not all(re.fullmatch(r"utt\d+", name) for name in clips) else 0


def _form(columns: str) -> str:
    return f"Write '{columns}', with double quotes around a name with spaces."


def _pairs(table: Table, key: int, value: int) -> Iterator[tuple[int, str, str]]:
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
    first: dict[str, tuple[int, Value]] = {}
    for line, key, value in rows:
        other, its = first.setdefault(key, (line, value))
        if its != value:
            raise UserError(
                f"{table.place(line)}: '{key}' is '{value}' here and '{its}' on line {other}. "
                "Keep one of them."
            )
    if not first:
        raise UserError(f"{table.path} is empty. Give one line for each clip.")
    return {key: value for key, (_, value) in first.items()}
