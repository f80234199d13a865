"""Files with one JSON object on each line: checked access to fields, and NeMo's manifests."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError, some_of
from tfspk.base.tables import column_name
from tfspk.base.text import lines_of, read_start, read_text, spread_lines
from tfspk.corpus import listings
from tfspk.corpus.clips import ListedUtterance, clip_id, index_clips
from tfspk.corpus.listings import channel_number, path_resolver
from tfspk.corpus.rejects import malformed
from tfspk.corpus.table import Corpus, ReadOptions

log = logging.getLogger(__name__)

_MAX_SECONDS = 1e9
_SPEAKER_KEYS = ("speaker", "speaker_id", "label")
# NeMo's label for an utterance whose speaker is not known.
_NO_SPEAKER = "infer"


@dataclass(frozen=True)
class Entry:
    """A JSON object, with its file and line for messages. A null field counts as absent."""

    place: str
    fields: dict[str, Any]

    def optional_name(self, key: str) -> str | None:
        """A string, or a whole number as one: speakers are often numbered."""
        value = self.fields.get(key)
        if value is None:
            return None
        if type(value) not in (str, int):
            raise self.wrong(key, "a string")
        return str(value).strip() or None

    def name(self, key: str) -> str:
        if (value := self.optional_name(key)) is None:
            raise self.wrong(key, "a string")
        return value

    def seconds(self, key: str, least: float = 0) -> float | None:
        """A number, which some tools write in quotes."""
        if (value := self.fields.get(key)) is None:
            return None
        with suppress(ValueError, TypeError, OverflowError):
            if not isinstance(value, bool) and least <= float(value) < _MAX_SECONDS:
                return float(value)
        raise self.wrong(key, "a number of seconds, from 0 up")

    def numbers(self, key: str) -> list[int]:
        """A whole number or a list of them, as a list."""
        value = self.fields.get(key)
        values = [] if value is None else value if isinstance(value, list) else [value]
        if not all(type(number) in (int, float) and number % 1 == 0 for number in values):
            raise self.wrong(key, "a whole number or a list of them")
        return [int(number) for number in values]

    def child(self, key: str) -> Entry:
        if not isinstance(value := self.fields.get(key), dict):
            raise self.wrong(key, "an object")
        return Entry(self.place, value)

    def children(self, key: str) -> list[Entry]:
        values = self.fields.get(key) or []
        if not isinstance(values, list) or not all(isinstance(item, dict) for item in values):
            raise self.wrong(key, "a list of objects")
        return [Entry(self.place, item) for item in values]

    def wrong(self, key: str, expected: str) -> UserError:
        found = json.dumps(self.fields[key])[:80] if key in self.fields else "missing"
        return malformed(self.place, f"{self.place}: '{key}' is {found}.", f"Make it {expected}.")


def is_json_lines(path: Path) -> bool:
    named = path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl"))
    return path.is_file() and (named or read_start(path).lstrip().startswith("{"))


def read_entries(path: Path, text: str | None = None) -> Iterator[Entry]:
    """Yields the object on each line. Pass `text` if the file has been read already."""
    for number, line in lines_of(read_text(path) if text is None else text):
        place = f"{path}, line {number}"
        if (fields := _object_in(line)) is None:
            cause = f"{place} is not a JSON object: {line[:80]}."
            raise malformed(place, cause, "Write one whole object on each line.")
        yield Entry(place, fields)


def require_files(path: Path, text: str, files_in: Callable[[Entry], list[str]]) -> None:
    """Applies `require_some_file` to a sample of the lines, skipping malformed ones for now."""
    sample = []
    for fields in filter(None, map(_object_in, spread_lines(text, listings.SAMPLED))):
        with suppress(UserError):
            sample += files_in(Entry("", fields))
    listings.require_some_file(str(path), sample, path_resolver(path, sample))


def _object_in(line: str) -> dict[str, Any] | None:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


def read_nemo(path: Path, text: str, options: ReadOptions) -> Corpus:
    """NeMo's manifest: audio_filepath and label, with offset, duration and channel_selector."""
    require_files(path, text, lambda entry: [entry.name("audio_filepath")])
    entries = list(read_entries(path, text))
    files = [entry.name("audio_filepath") for entry in entries]
    resolve = path_resolver(path, files)
    # NeMo gives whole files an offset of 0, and those keep their path as their id.
    cut = {file for file, entry in zip(files, entries, strict=True) if entry.seconds("offset")}
    clips = []
    for file, entry in zip(files, entries, strict=True):
        # As in NeMo, a duration of 0 stands for the rest of the file.
        start, duration = entry.seconds("offset") or 0.0, entry.seconds("duration")
        end = start + duration if duration else None
        speaker = next(filter(None, map(entry.optional_name, _SPEAKER_KEYS)), None)
        speaker = None if speaker == _NO_SPEAKER else speaker
        session = entry.optional_name("session") or entry.optional_name("session_id")
        name, location = clip_id(file, start, end) if file in cut else file, resolve(file)
        clip = ListedUtterance(name, location, speaker, session, start, end, listed_at=entry.place)
        clips.append(clip)
    listings.warn_of_lookalikes(path, (clip.speaker for clip in clips if clip.speaker))
    keys = sorted({key for entry in entries for key in entry.fields} - {"offset", "duration"})
    if unused := [key for key in keys if listings.may_hold_times(key) or key.lower() == "duration"]:
        names = some_of([f"'{key}'" for key in unused]) + (" are" if unused[1:] else " is")
        advice = "A part of a file is given by 'offset' and 'duration', in seconds."
        log.warning("%s: %s not used. %s", path, names, advice)
    keys = [key for name in listings.CHANNEL_NAMES for key in keys if column_name(key) == name]
    if not keys:
        return index_clips(str(path), clips, options)
    channels = [_channel(entry, keys) for entry in entries]
    review = partial(listings.on_their_channels, str(path), channels)
    return index_clips(str(path), listings.named_by_channel(clips, channels), options, review)


def _channel(entry: Entry, keys: list[str]) -> str:
    """An entry's channel as text, or '' for all. NeMo may write one channel as a list."""
    values = [entry.fields[key] for key in keys if entry.fields.get(key) is not None]
    values = [item[0] if isinstance(item, list) and len(item) == 1 else item for item in values]
    words = [str(value).strip() for value in values]
    if len(set(map(channel_number, words)) - {None}) > 1:
        cause = f"{entry.place} gives different channels in {some_of(keys)}."
        raise malformed(entry.place, cause, "Keep one.")
    return next((word for word in words if channel_number(word) is not None), "".join(words[:1]))
