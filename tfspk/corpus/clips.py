"""From a list of audio files or parts of them to a Corpus. Every audio format ends here."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.audio import Recording, probe
from tfspk.audio.channels import common_channels, doubled
from tfspk.audio.header import Header
from tfspk.audio.recording import warn_of_damage, warn_once_of_upsampling
from tfspk.base.errors import UserError, counted, some_of
from tfspk.base.system import usable_cores
from tfspk.corpus.assemble import assemble
from tfspk.corpus.locations import Location
from tfspk.corpus.rejects import BadUtterance, report
from tfspk.corpus.table import Audio, Corpus, Excerpt, Options, Origin

log = logging.getLogger(__name__)

# Listings round their times, commonly to two decimals. An overrun this small is no news.
_ROUNDING_SECONDS = 0.01
_MAX_FILES_A_TASK = 64
_MANY_FILES = 20_000
_SECONDS = r"\d{1,9}(?:\.\d*)?|\.\d+"
_CHANNEL = r"\d{1,4}|[abAB]|left|right"
_CLIP_ID = re.compile(
    rf"(?P<path>.+?)(?:#(?P<before>{_CHANNEL})(?=@))?"
    rf"(?:@(?P<start>{_SECONDS})?-(?P<end>{_SECONDS})?)?(?(before)|(?:#(?P<after>{_CHANNEL}))?)",
    re.ASCII | re.DOTALL,
)
_SIDES = {"a": 0, "left": 0, "b": 1, "right": 1}


@dataclass(frozen=True, slots=True)
class Clip:
    """An utterance as a listing describes it.

    Attributes:
        start, end: Seconds into the recording; an `end` of None is the recording's.
        channel: The one channel to read, counted from 0, or None for all.
        listed_at: The listing's file and line, for messages.
    """

    id: str
    location: Location
    speaker: str | None = None
    session: str | None = None
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    listed_at: str = ""


def clip_id(path: str, start: float | None, end: float | None) -> str:
    """The id of a listed file, 'a.wav', or of a part of it, 'a.wav@1.500-4.000'."""
    if not start and end is None:
        return path
    return f"{path}@{start or 0:.3f}-{'' if end is None else format(end, '.3f')}"


def split_clip_id(text: str) -> tuple[str, Excerpt]:
    """The file that 'a.wav@1.5-4#1' names, and the part of it. A file of that whole name wins."""
    found = _CLIP_ID.fullmatch(text)
    if found is None or found["path"] == text or _exists(text) or not _exists(found["path"]):
        return text, Excerpt()
    start, end = (float(found[key]) if found[key] else None for key in ("start", "end"))
    word = found["before"] or found["after"]
    channel = None if word is None else int(_SIDES.get(word.lower(), word))
    return found["path"], Excerpt(start, end, channel)


def named_clip(name: str, text: str) -> Clip:
    """The file, or the part or channel of one, that `text` names."""
    path, part = split_clip_id(text)
    location = str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111
    return Clip(name, location, start=part.start or 0.0, end=part.end, channel=part.channel)


def too_long(name: str, max_seconds: float) -> BadUtterance:
    return BadUtterance(name, "too long", f"it lasts over {max_seconds:g} s, which is the limit")


def _exists(path: str) -> bool:
    # Unlike pathlib, os.path does not raise on a name that is too long or on an unknown user.
    return os.path.lexists(os.path.expanduser(path))  # noqa: PTH111


@dataclass(frozen=True)
class _ClipReader:
    content: Audio
    recordings: dict[int, Recording]
    first_samples: NDArray[np.int64]
    channels: list[int | None]
    lengths: NDArray[np.int64]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        start += int(self.first_samples[item])
        recording, rate = self.recordings[item], self.content.sample_rate
        if self.content.channels > 1 and _channel_count(recording, self.channels[item]) > 1:
            return recording.read_channels(rate, start, count)
        mono = recording.read(rate, start, count, self.channels[item])
        return mono if self.content.channels == 1 else doubled(mono)

    def origin(self, item: int) -> Origin:
        recording = self.recordings[item]
        channels = _channel_count(recording, self.channels[item])
        rate, own_rate = recording.header.sample_rate, self.content.sample_rate
        first, length = int(self.first_samples[item]), int(self.lengths[item])
        part = Excerpt(channel=self.channels[item]) if isinstance(recording.location, str) else None
        if part is not None and length != recording.length(own_rate):
            part = part._replace(start=first / own_rate, end=(first + length) / own_rate)
        gaps = recording.gaps(first / own_rate, (first + length) / own_rate)
        return Origin(str(recording.location), rate, channels, recording.is_sequential, part, gaps)


def _channel_count(recording: Recording, chosen: int | None) -> int:
    return recording.header.channels if chosen is None else 1


def index_clips(
    name: str,
    clips: Sequence[Clip],
    options: Options,
    review: Callable[[Sequence[Clip], Mapping[Location, Header]], Sequence[Clip]] | None = None,
    *,
    is_corpus: bool = True,
) -> Corpus:
    """Reads each recording's header once, and fits the clips to it.

    `review` settles, in the same order, what a listing says that only the headers can explain.
    `is_corpus` is False for the clips of one call, of which a program may make thousands.
    """
    if not clips:
        raise UserError(f"{name} lists no utterances. Add a line for each.")
    _refuse_repeated_ids(clips)
    speakers = _speakers(clips, options.need_speakers)
    until = None
    if options.max_seconds is not None:
        until = max(clip.start for clip in clips) + options.max_seconds
    probe_one = partial(probe, all_tracks=options.tracks == "all", until=until)
    probed = _probe_all(name, list(dict.fromkeys(clip.location for clip in clips)), probe_one)
    if review is not None:
        headers = {at: each.header for at, each in probed.items() if isinstance(each, Recording)}
        clips = review(clips, headers)
    rate = options.sample_rate
    first_samples, lengths = np.zeros((2, len(clips)), np.int64)
    recordings, rejects, clipped = {}, [], []
    for item, clip in enumerate(clips):
        recording = probed[clip.location]
        if isinstance(recording, BadUtterance):
            rejects.append(recording.rejected(clip.id, clip.listed_at))
            continue
        try:
            first_samples[item], lengths[item], overrun = _fit(clip, recording, options)
        except BadUtterance as error:
            rejects.append(error.rejected(clip.id, clip.listed_at))
            continue
        recordings[item] = recording
        if overrun > _ROUNDING_SECONDS:
            place = f" ({clip.listed_at})" if clip.listed_at else ""
            clipped.append(f"{clip.id} by {overrun:.2f} s{place}")
    report(name, rejects, options.on_reject)
    if clipped:
        log.warning(
            "Clipped %s that ran past the recording's end: %s.",
            counted(len(clipped), "segment"),
            some_of(clipped),
        )
    opened = [recording for recording in probed.values() if isinstance(recording, Recording)]
    _warn_of_upsampling(name, opened, rate, is_corpus=is_corpus)
    warn_of_damage(opened)
    counts = {
        clips[item].id: _channel_count(recording, clips[item].channel)
        for item, recording in recordings.items()
    }
    content = Audio(rate, common_channels(name, counts, options.channels))
    return assemble(
        name,
        content,
        _ClipReader(content, recordings, first_samples, [clip.channel for clip in clips], lengths),
        ids=[clip.id for clip in clips],
        lengths=lengths,
        speakers=speakers,
        sessions=[clip.session for clip in clips],
    )


def _refuse_repeated_ids(clips: Sequence[Clip]) -> None:
    seen: dict[str, Clip] = {}
    for clip in clips:
        if (first := seen.setdefault(clip.id, clip)) is not clip:
            raise UserError(
                f"{clip.listed_at or clip.location} repeats the utterance '{clip.id}' of "
                f"{first.listed_at or first.location}. Remove or rename one of them."
            )


def _speakers(clips: Sequence[Clip], needed: bool) -> list[str] | None:
    nameless = [clip for clip in clips if not clip.speaker]
    if not nameless:
        return [str(clip.speaker) for clip in clips]
    if needed:
        raise UserError(
            f"{nameless[0].listed_at}: the utterance '{nameless[0].id}' has no speaker "
            f"({len(nameless):,} of {len(clips):,} have none). Name its speaker or remove it."
        )
    if len(nameless) < len(clips):
        ids = some_of([clip.id for clip in nameless])
        log.warning("Treating the data as unlabelled, since no speaker is given for %s.", ids)
    return None


def _probe_all(
    name: str, locations: list[Location], probe_one: Callable[[Location], Recording]
) -> dict[Location, Recording | BadUtterance]:
    def probe_some(some: list[Location]) -> list[Recording | BadUtterance]:
        results: list[Recording | BadUtterance] = []
        for location in some:
            try:
                results.append(probe_one(location))
            except BadUtterance as error:
                # A fresh one, since a raised exception keeps its frames and their data alive.
                results.append(BadUtterance(error.source, error.reason, error.detail))
        return results

    if len(locations) >= _MANY_FILES:
        log.info("Reading the headers of %s files in %s.", f"{len(locations):,}", name)
    threads = min(8, usable_cores())
    size = min(_MAX_FILES_A_TASK, 1 + len(locations) // threads)
    tasks = [locations[first : first + size] for first in range(0, len(locations), size)]
    with ThreadPoolExecutor(threads) as pool:
        results = [result for some in pool.map(probe_some, tasks) for result in some]
    return dict(zip(locations, results, strict=True))


def _fit(clip: Clip, recording: Recording, options: Options) -> tuple[int, int, float]:
    """The clip's first sample and length at the wanted rate, and its overrun in seconds."""
    rate = options.sample_rate
    name, total = str(clip.location), recording.length(rate)
    seconds = total / rate
    if clip.channel is not None and not 0 <= clip.channel < recording.header.channels:
        channels = counted(recording.header.channels, "channel")
        detail = f"it has {channels}, counted from 0, and none numbered {clip.channel}"
        raise BadUtterance(name, "unreadable", detail)
    end = seconds if clip.end is None else clip.end
    first, stop = round(min(clip.start, seconds) * rate), round(min(end, seconds) * rate)
    if stop <= first:
        detail = f"it lasts {seconds:g} s and has no sample from {clip.start:g} s to {end:g} s"
        raise BadUtterance(name, "empty", detail)
    if options.max_seconds is not None and stop - first > options.max_seconds * rate:
        raise too_long(name, options.max_seconds)
    return first, stop - first, end - seconds


def _warn_of_upsampling(
    name: str, recordings: Sequence[Recording], rate: int, *, is_corpus: bool
) -> None:
    narrow = [recording for recording in recordings if recording.header.sample_rate < rate]
    rates = sorted({recording.header.sample_rate for recording in narrow})
    if is_corpus and narrow:
        log.warning(
            "%s has %s at %s Hz. Upsampling to %d Hz leaves the upper frequencies missing in %s.",
            name,
            counted(len(narrow), "recording"),
            " or ".join(map(str, rates)),
            rate,
            some_of([str(recording.location) for recording in narrow]),
        )
    else:
        for own_rate in rates:
            warn_once_of_upsampling(own_rate, rate)
