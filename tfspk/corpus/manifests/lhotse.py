"""Lhotse's manifests: cuts, or supervisions with their recordings. A supervision is one row."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfspk.audio.locations import Location
from tfspk.base.errors import UserError, some_of
from tfspk.base.text import read_text
from tfspk.corpus.clips import ListedUtterance, index_clips
from tfspk.corpus.listings import allowed_command, path_resolver, warn_of_unused_recordings
from tfspk.corpus.manifests.json_lines import Entry, read_entries, require_files
from tfspk.corpus.rejects import Rejected, file_of, malformed, report
from tfspk.corpus.table import Corpus, ReadOptions

_MANIFEST_NAME = re.compile(r"(?!\.).*(cuts|supervisions).*\.jsonl(\.gz)?")
_OWN_KEYS = {"supervisions", "recording_id", "sources", "tracks"}
_ROUNDING_SECONDS = 0.001
# A neighbouring supervision that reaches less than this far into a cut is left out.
_SLIVER_SECONDS = 0.5


def is_lhotse_folder(path: Path) -> bool:
    return path.is_dir() and bool(_manifests_in(path))


def is_lhotse(path: Path, text: str) -> bool:
    first = next(read_entries(path, text), None)
    keys = first.fields if first else {}
    return "audio_filepath" not in keys and not _OWN_KEYS.isdisjoint(keys)


def read_lhotse_folder(folder: Path, options: ReadOptions) -> Corpus:
    path, *others = _manifests_in(folder)
    if others:
        names = some_of([manifest.name for manifest in (path, *others)])
        cause = f"{folder} holds several Lhotse manifests: {names}."
        raise UserError(cause, "Give one of them.", path=folder)
    return replace(read_lhotse(path, read_text(path), options), name=str(folder))


def read_lhotse(path: Path, text: str, options: ReadOptions) -> Corpus:
    found = list(_clips(path, text, options.allow_commands))
    clips = [item for item in found if isinstance(item, ListedUtterance)]
    slivers = [item for item in found if isinstance(item, Rejected)]
    if slivers and not clips:
        raise malformed(path, f"{slivers[0].source}: {slivers[0].detail}.", "Make the cuts longer.")
    report(str(path), slivers, options.on_reject)
    files = [clip.location for clip in clips if isinstance(clip.location, str)]
    resolve = path_resolver(path, files)
    clips = [
        replace(clip, location=resolve(clip.location)) if isinstance(clip.location, str) else clip
        for clip in clips
    ]
    return index_clips(str(path), clips, options)


def _manifests_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _MANIFEST_NAME.fullmatch(path.name))


def _files_in(entry: Entry) -> list[str]:
    recording = entry.child("recording") if "recording" in entry.fields else entry
    sources = recording.children("sources")
    return [source.name("source") for source in sources if source.name("type") == "file"]


def _clips(path: Path, text: str, allow_commands: bool) -> Iterator[ListedUtterance | Rejected]:
    entries, first = read_entries(path, text), next(read_entries(path, text), None)
    if first is None:
        return
    require_files(path, text, _files_in)
    if "sources" in first.fields:
        supervisions = _sibling(path, "recordings", "supervisions")
        if supervisions is None:
            yield from (_clip(entry, entry, 0, allow_commands) for entry in entries)
        else:
            yield from _supervised(supervisions, path, allow_commands)
    elif "recording_id" in first.fields:
        recordings = _sibling(path, "supervisions", "recordings")
        if recordings is None:
            cause = f"{path} holds supervisions, and no recordings manifest is beside it."
            remedy = "Give the two the same name, except for 'supervisions' and 'recordings'."
            raise UserError(cause, remedy, path=path, code="not_found")
        yield from _supervised(path, recordings, allow_commands)
    else:
        for cut in entries:
            yield from _clips_of_cut(cut, allow_commands)


def _sibling(path: Path, own: str, other: str) -> Path | None:
    name = path.name.replace(own, other).removesuffix(".gz")
    candidates = (path.with_name(name + suffix) for suffix in (".gz", ""))
    return next((file for file in candidates if own in path.name and file.exists()), None)


def _supervised(
    supervisions: Path, recordings: Path, allow_commands: bool
) -> Iterator[ListedUtterance]:
    text = read_text(recordings)
    require_files(recordings, text, _files_in)
    by_id: dict[str, Entry] = {}
    for recording in read_entries(recordings, text):
        if (first := by_id.setdefault(recording.name("id"), recording)) is not recording:
            cause = f"{recording.place} repeats the id '{recording.name('id')}' of {first.place}."
            raise malformed(recordings, cause, "Remove or rename one of them.")
    unused = set(by_id)
    for supervision in read_entries(supervisions):
        unused.discard(supervision.name("recording_id"))
        if supervision.name("recording_id") not in by_id:
            raise supervision.wrong("recording_id", f"the id of a recording in {recordings}")
        yield _clip(supervision, by_id[supervision.name("recording_id")], 0, allow_commands)
    warn_of_unused_recordings(supervisions, unused)


def _clips_of_cut(cut: Entry, allow_commands: bool) -> Iterator[ListedUtterance | Rejected]:
    if "recording" not in cut.fields:
        problem = "is a cut without a recording of its own: mixed, padding or features only"
        raise _unsupported(cut, problem)
    recording = cut.child("recording")
    whole = _clip(cut, recording, 0, allow_commands)
    supervisions = cut.children("supervisions")
    for supervision in supervisions:
        # A supervision may describe more channels than its cut takes, or name none.
        own, taken = supervision.numbers("channel"), cut.numbers("channel")
        channels = [channel for channel in own if channel in taken] or own or taken
        clip = _clip(supervision, recording, whole.start, allow_commands, channels)
        # Cutting leaves supervisions that stick out of their cut, and that share an id.
        ends = [end for end in (clip.end, whole.end) if end is not None]
        start, end = max(clip.start, whole.start), min(ends, default=None)
        name = whole.id if len(supervisions) == 1 else f"{whole.id}/{clip.id}"
        if end is not None and clip.end is not None:
            inside, length = max(0.0, end - start), supervision.seconds("duration") or 0.0
            if inside < min(_SLIVER_SECONDS, length / 2):
                detail = f"only {inside:.3g} s of its {length:g} s lie inside the cut"
                yield Rejected(name, f"{cut.place}: {clip.id}", "too short", detail)
                continue
        yield replace(clip, id=name, start=start, end=end)
    if not supervisions:
        yield whole


def _clip(
    span: Entry,
    recording: Entry,
    origin: float,
    allow_commands: bool,
    channels: list[int] | None = None,
) -> ListedUtterance:
    """`span` is a supervision, a cut or a recording, whose start counts from `origin` seconds."""
    offset = span.seconds("start", least=-origin - _ROUNDING_SECONDS)
    if offset is None and span is not recording:
        raise span.wrong("start", "a number of seconds")
    start = origin + (offset or 0)
    duration = span.seconds("duration")
    location, channel = _source(recording, channels or span.numbers("channel"), allow_commands)
    return ListedUtterance(
        id=span.name("id"),
        location=location,
        speaker=span.optional_name("speaker"),
        session=None if span is recording else recording.name("id"),
        start=max(0.0, start),
        end=None if duration is None else start + duration,
        channel=channel,
        listed_at=span.place,
    )


def _source(
    recording: Entry, channels: list[int], allow_commands: bool
) -> tuple[Location, int | None]:
    """The file that holds these channels, and the one channel to take from it, if not all."""
    if recording.fields.get("transforms"):
        raise _unsupported(recording, "has transforms, such as a speed change")
    for source in recording.children("sources"):
        held = source.numbers("channels")
        wanted = channels or recording.numbers("channel_ids") or held
        if sorted(wanted) == sorted(held):
            channel = None
        elif len(wanted) == 1 and wanted[0] in held:
            channel = held.index(wanted[0])
        else:
            continue
        kind, where = source.name("type"), source.name("source")
        if kind == "command":
            return allowed_command(where, source.place, allow_commands), channel
        if kind != "file":
            raise _unsupported(source, f"has a source of type '{kind}'")
        return where, channel
    cause = f"{recording.place}: no one source holds just the channels {channels}."
    remedy = "Give each supervision one channel, or all the channels of one file."
    raise malformed(recording.place, cause, remedy)


def _unsupported(entry: Entry, problem: str) -> UserError:
    remedy = "Write the audio to files first, with Lhotse's CutSet.save_audios."
    path = file_of(entry.place)
    return UserError(f"{entry.place} {problem}.", remedy, path=path, code="unsupported")
