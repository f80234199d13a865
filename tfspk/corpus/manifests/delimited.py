"""A CSV or TSV manifest: a path and a speaker in each row, and optionally a channel and times."""

import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tfspk.base.errors import counted
from tfspk.base.spreadsheets import MISSING, without_guard
from tfspk.base.tables import Table
from tfspk.corpus import listings
from tfspk.corpus.clips import Headers, ListedUtterance, clip_id, index_clips
from tfspk.corpus.listings import CHANNEL_NAMES, SECONDS_IN, on_their_channels, path_resolver
from tfspk.corpus.rejects import malformed
from tfspk.corpus.table import Corpus, ReadOptions

log = logging.getLogger(__name__)

# Each column's names, as `column_name` gives them. Of several, the earliest here wins.
_NAMES = {
    "path": "path audiopath audiofilepath filepath wavpath audiofile wavfile wavfilename wav "
    "filename file audio",
    "speaker": "speakerid speaker spkid spk speakername clientid label scenelabel",
    "session": "sessionid session",
    "id": "utteranceid uttid",
    "channel": " ".join(CHANNEL_NAMES),
    "start": "start starttime begin begintime onset offset tstart tbeg tmin beg",
    "end": "end endtime stop stoptime tend tmax",
    "duration": "duration dur tdur",
    "unit": "timeunit timeunits unit units",
}
_TIMES = ("start", "end", "duration")
# Maps each accepted heading, such as 'startms', to its column and the seconds in its unit.
_HEADINGS = {
    name + unit: (column, seconds)
    for column, names in _NAMES.items()
    for name in names.split()
    for unit, seconds in (SECONDS_IN if column in _TIMES else {"": 1.0}).items()
}
_LENGTH = re.compile(r"duration.*|dur(samples|frames)|len|length(s|sec|ms)?|n(um)?(samples|frames)")
_OTHER_UNIT = re.compile(r"(sample|frame|byte|min|minute|hour|tick|u|µ|n|c|microsecond)s?")
_MISSING = {"", *MISSING}
_MAYBE_MISSING = {"NA", "NULL", "null", "NaN", "nan", "None"}  # They may also be names.
_CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)", re.ASCII)


class _Column(NamedTuple):
    position: int
    seconds: float  # In one unit of a time column.


def read_delimited(path: Path, options: ReadOptions, root: Path | None = None) -> Corpus:
    """Reads a manifest. Relative paths are tried from `root` first, if it is given."""
    clips, channels = parse_delimited(path, options.need_speakers, root)

    def review(clips: Sequence[ListedUtterance], headers: Headers) -> Sequence[ListedUtterance]:
        _refuse_other_units(clips, headers)
        return on_their_channels(str(path), channels, clips, headers) if channels else clips

    return index_clips(str(path), clips, options, review)


def parse_delimited(
    path: Path, need_speakers: bool, root: Path | None = None
) -> tuple[list[ListedUtterance], list[str]]:
    """The clips, and the text of each one's channel cell if there is such a column."""
    form = "Start it with a line such as: path,speaker"
    table = Table(path, _count_known, form, needs_heading=True)
    if not table.heading:
        for line, cells in table.rows():
            problem = "this is not a manifest: no header has a 'path' column. It starts"
            raise table.malformed(line, cells, problem)
        return [], []
    columns = _columns(table, need_speakers)
    sample = list(map(without_guard, table.sample(columns["path"].position, listings.SAMPLED)))
    listings.require_some_file(str(path), sample, path_resolver(path, sample, root))
    records = _records(table, columns)
    resolve = path_resolver(path, [record["path"] for _, record in records], root)
    clips = []
    for place, record in records:
        start, end = _span(table, place, record, columns)
        name = record.get("id") or clip_id(record["path"], start, end)
        speaker, session = record.get("speaker"), record.get("session")
        location = resolve(record["path"])
        clip = ListedUtterance(name, location, speaker, session, start or 0.0, end, listed_at=place)
        clips.append(clip)
    channels = [record.get("channel", "") for _, record in records] if "channel" in columns else []
    _warn_of_speakers(path, clips, channels)
    return listings.named_by_channel(clips, channels) if channels else clips, channels


def _count_known(names: list[str]) -> int:
    known = {_HEADINGS[name][0] for name in names if name in _HEADINGS}
    return len(known) if "path" in known else 0


def _columns(table: Table, need_speakers: bool) -> dict[str, _Column]:
    headings, place = _HEADINGS, table.place(table.line)
    if any(name.startswith("onset") for name in table.names):
        # In lists of sound events an offset is the end.
        headings = headings | {f"offset{unit}": ("end", SECONDS_IN[unit]) for unit in SECONDS_IN}
    columns: dict[str, _Column] = {}
    for name, (column, seconds) in headings.items():
        if column not in columns and (position := table.position(name)) is not None:
            columns[column] = _Column(position, seconds)
    if need_speakers and "speaker" not in columns:
        cause = f"{place} has no speaker column among: {', '.join(table.heading)}."
        raise malformed(place, cause, "Name one of them 'speaker', or add it.")
    if "start" not in columns:
        # On its own, a duration only describes the file.
        columns.pop("duration", None)
    has_end = bool(columns.keys() & {"end", "duration"})
    used = {column.position for column in columns.values()}
    for position, (title, name) in enumerate(zip(table.heading, table.names, strict=True)):
        kind = headings[name][0] if name in headings else None
        is_length = "start" in columns and not has_end and _LENGTH.fullmatch(name)
        if kind is None and (listings.may_hold_times(title) or is_length):
            if not ("start" in columns and has_end):
                cause = f"{place}: the column '{title}' may hold times, in an unknown unit."
                remedy = "Give 'start' and 'end' in seconds, or rename the column if it holds none."
                raise malformed(place, cause, remedy)
        elif kind in ("start", "end", "channel") and position not in used:
            other = table.heading[columns[kind].position]
            log.warning("%s: the column '%s' is not used, since '%s' is.", place, title, other)
    if "start" not in columns and {"from", "to"} <= set(table.names):
        log.warning("%s: if 'from' and 'to' are times, name them 'start' and 'end'.", place)
    return columns


def _records(table: Table, columns: dict[str, _Column]) -> list[tuple[str, dict[str, str]]]:
    """Each row's place in the file, and those of its known cells that have a value."""
    read = [
        (name, column.position, _MISSING if name == "speaker" else _MISSING | _MAYBE_MISSING)
        for name, column in columns.items()
    ]
    records = []
    for line, cells in table.rows([position for _, position, _ in read], raw=True):
        record = {
            name: without_guard(cells[at]) for name, at, missing in read if cells[at] not in missing
        }
        place = table.place(line)
        if "path" not in record:
            raise malformed(place, f"{place} has no path: {cells}.", "Add one, or remove the line.")
        records.append((place, record))
    return records


def _span(
    table: Table, place: str, record: dict[str, str], columns: dict[str, _Column]
) -> tuple[float | None, float | None]:
    """The start and end in seconds, where given."""

    def seconds(name: str) -> float | None:
        if name not in record:
            return None
        if clock := _CLOCK.fullmatch(record[name]):
            hours, minutes, rest = clock.groups()
            return 3600 * int(hours or 0) + 60 * int(minutes) + float(rest.replace(",", "."))
        unit = record.get("unit", "").lower()
        try:
            if _OTHER_UNIT.fullmatch(unit):
                raise ValueError(f"Give times in seconds or ms, not in {unit}")
            value = table.number(record[name])
            if not 0 <= value < math.inf:
                raise ValueError("Write a time from 0 up, such as 75.5 or 1:15.5")
        except ValueError as error:
            title = table.heading[columns[name].position]
            raise malformed(place, f"{place}: {title} is '{record[name]}'.", f"{error}.") from error
        return value * min(columns[name].seconds, SECONDS_IN.get(unit, 1.0))

    start, end = seconds("start"), seconds("end")
    if start is None and end is not None and "start" in columns:
        remedy = "Give both, or neither for a whole file."
        raise malformed(place, f"{place} has an end and no start.", remedy)
    if start is not None and end is None and (duration := seconds("duration")) is not None:
        end = start + duration
    if end is not None and end < (start or 0):
        cause = f"{place} ends at {end:g} s, before its start at {start:g} s."
        raise malformed(place, cause, "Correct it.")
    return start, end


def _refuse_other_units(clips: Sequence[ListedUtterance], headers: Headers) -> None:
    """Refuses times that count samples, as SpeechBrain's do: whole numbers far past the end."""
    wrong = None
    for clip in clips:
        if clip.end is None or not (header := headers.get(clip.location)):
            continue
        if clip.start % 1 or clip.end % 1 or clip.end <= header.samples / header.sample_rate + 1:
            return
        # Clipping gives the right audio for a whole file, and for 9999 meaning 'to the end'.
        is_whole = not clip.start and clip.end >= header.samples - 1
        is_far = clip.end * header.sample_rate > 20 * header.samples
        if is_far and not is_whole and set(f"{clip.end:.0f}") != {"9"}:
            wrong = wrong or (clip, header)
    if wrong:
        clip, header = wrong
        raise malformed(
            clip.listed_at,
            f"{clip.listed_at} runs from {clip.start:.0f} to {clip.end:.0f}, and {clip.location} "
            f"lasts {header.samples / header.sample_rate:g} s. Times are in seconds.",
            "If these count samples, as SpeechBrain's do, divide them by the sample rate "
            f"({header.sample_rate}); if milliseconds, name the columns start_ms and end_ms.",
        )


def _warn_of_speakers(
    path: Path, clips: Sequence[ListedUtterance], channels: Sequence[str]
) -> None:
    counts = Counter(clip.speaker for clip in clips if clip.speaker)
    for name in sorted(_MAYBE_MISSING.intersection(counts)):
        message = "%s: '%s' is one speaker's name in %s. If it means unknown, remove them."
        log.warning(message, path, name, counted(counts[name], "row"))
    listings.warn_of_lookalikes(path, counts)
    first: dict[tuple[object, ...], ListedUtterance] = {}
    for clip, channel in zip(clips, channels or [""] * len(clips), strict=True):
        other = first.setdefault((clip.location, clip.start, clip.end, channel), clip)
        # A repeated id is refused later. With two ids, the speakers may share a mixed recording.
        if other.speaker != clip.speaker and other.id != clip.id:
            message = "%s and %s give the same audio to two speakers, '%s' and '%s'."
            log.warning(message, other.listed_at, clip.listed_at, other.speaker, clip.speaker)
            return
