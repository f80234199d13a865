"""The audio of a Kaldi directory: wav.scp, cut by `segments` if there is one."""

import logging
import math
import re
import sys
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.corpus.clips import Clip, index_clips
from tfspk.corpus.kaldi.script import piped
from tfspk.corpus.kaldi.speakers import read_speakers
from tfspk.corpus.kaldi.tables import Table, is_count, read_table
from tfspk.corpus.locations import Location, path_resolver
from tfspk.corpus.options import Options
from tfspk.corpus.table import Corpus

log = logging.getLogger(__name__)

_SEGMENT = "<utterance> <recording> <start> <end>, in seconds, with the end after the start"
_INSIDE_ARCHIVE = re.compile(r"\.ark:\d+$")


def read_recordings(folder: Path, options: Options) -> Corpus:
    recordings = read_table(folder / "wav.scp", "<recording> <path>")
    locations = _locations(recordings, options.allow_commands)
    segmented = (folder / "segments").exists()
    table = read_table(folder / "segments", _SEGMENT) if segmented else recordings
    speakers = read_speakers(table, options.need_speakers)
    clips = []
    for row, key in enumerate(table.keys):
        speaker, place = speakers[row] if speakers else None, table.place(row)
        if not segmented:
            clips.append(Clip(key, locations[key], speaker, listed_at=place))
            continue
        recording, start, end, channel = _parse_segment(table, row)
        if recording not in locations:
            raise UserError(
                f"{place} names the recording '{recording}', which {recordings.path} lacks. "
                "Add it there, or remove the segment."
            )
        clips.append(
            Clip(key, locations[recording], speaker, recording, start, end, channel, place)
        )
    if (folder / "vad.scp").exists():
        log.info("%s applies to features, so it is not used for the audio.", folder / "vad.scp")
    return index_clips(str(folder), clips, options)


def recording_of_each(utterances: Table) -> list[str | None] | None:
    """The recording that each key was cut from, if there is a `segments` beside the table."""
    path = utterances.path.with_name("segments")
    if not path.exists():
        return None
    table = read_table(path, _SEGMENT)
    rows = table.rows_of(utterances.keys)
    return [sys.intern(_parse_segment(table, row)[0]) if row >= 0 else None for row in rows]


def _locations(table: Table, allow_commands: bool) -> dict[str, Location]:
    resolve = path_resolver(table.path, table.values)
    locations: dict[str, Location] = {}
    for row, (key, value) in enumerate(zip(table.keys, table.values, strict=True)):
        if _INSIDE_ARCHIVE.search(value):
            raise UserError(
                f"{table.place(row)} points into an archive ({value}). "
                "List audio files, or commands that write them."
            )
        locations[key] = piped(value, table, row, allow_commands) or resolve(value)
    return locations


def _parse_segment(table: Table, row: int) -> tuple[str, float, float | None, int | None]:
    """Kaldi allows an end of -1 for the recording's end, and a channel as a fifth field."""
    try:
        recording, first, last, *rest = table.values[row].split()
        start, end = float(first), float(last)
    except ValueError:
        raise table.malformed(row, _SEGMENT) from None
    ordered = 0 <= start < math.inf and (end == -1 or start <= end < math.inf)
    if not ordered or len(rest) > 1 or not all(map(is_count, rest)):
        raise table.malformed(row, _SEGMENT)
    return recording, start, None if end == -1 else end, int(rest[0]) if rest else None
