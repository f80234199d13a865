"""Builds a Corpus from a list of audio files, or parts of them. Every audio format uses it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tfspk.audio import Recording, probe
from tfspk.audio.channels import common_channels, doubled
from tfspk.audio.header import Header
from tfspk.audio.kinds import with_path
from tfspk.audio.locations import Location
from tfspk.audio.recording import Excerpt, Origin, warn_of_damage
from tfspk.audio.waveform import Audio
from tfspk.base.errors import UnusableAudio, counted, some_of
from tfspk.base.system import usable_cores
from tfspk.corpus.assemble import assemble
from tfspk.corpus.rejects import Rejected, malformed, report
from tfspk.corpus.table import Corpus, ReadOptions

log = logging.getLogger(__name__)

# Listings round their times, commonly to two decimals. So small an overrun gets no warning.
_ROUNDING_SECONDS = 0.01
_MAX_FILES_A_TASK = 64
_MANY_FILES = 20_000

Headers = Mapping[Location, Header]


@dataclass(frozen=True, slots=True)
class ListedUtterance:
    """An utterance as a listing describes it."""

    id: str
    location: Location
    speaker: str | None = None
    session: str | None = None
    start: float = 0.0  # Seconds into the recording.
    end: float | None = None  # None stands for the recording's end.
    channel: int | None = None  # The one channel to read, counted from 0, or None for all.
    listed_at: str = ""  # The listing's file and line, for messages.


Review = Callable[[Sequence[ListedUtterance], Headers], Sequence[ListedUtterance]]


def clip_id(path: str, start: float | None, end: float | None) -> str:
    """The id of a listed file, 'a.wav', or of a part of it, 'a.wav@1.500-4.000'."""
    if not start and end is None:
        return path
    return f"{path}@{start or 0:.3f}-{'' if end is None else format(end, '.3f')}"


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
        first, length = int(self.first_samples[item]), int(self.lengths[item])
        rate = self.content.sample_rate
        return self.recordings[item].origin_of(first, length, rate, self.channels[item])


def _channel_count(recording: Recording, chosen: int | None) -> int:
    return recording.header.channels if chosen is None else 1


def index_clips(
    name: str,
    clips: Sequence[ListedUtterance],
    options: ReadOptions,
    review: Review | None = None,
) -> Corpus:
    """Reads each recording's header once, and fits the clips to it.

    `review` may check or change the clips once the headers are known. It must keep their order.
    """
    if not clips:
        raise malformed(name, f"{name} lists no utterances.", "Add a line for each.")
    _refuse_repeated_ids(clips)
    speakers = _speakers(clips, options.need_speakers)
    probed = _probe_all(name, list(dict.fromkeys(clip.location for clip in clips)))
    opened = [recording for recording in probed.values() if isinstance(recording, Recording)]
    if review is not None:
        clips = review(clips, {recording.location: recording.header for recording in opened})
    rate = options.sample_rate
    first_samples, lengths = np.zeros((2, len(clips)), np.int64)
    recordings, rejects, clipped = {}, [], []
    for item, clip in enumerate(clips):
        recording = probed[clip.location]
        if isinstance(recording, UnusableAudio):
            rejects.append(Rejected.of(recording, clip.id, clip.listed_at))
            continue
        try:
            part = Excerpt(clip.start, clip.end, clip.channel)
            first_samples[item], lengths[item] = recording.span_of(part, rate)
        except UnusableAudio as error:
            rejects.append(Rejected.of(error, clip.id, clip.listed_at))
            continue
        recordings[item] = recording
        overrun = (clip.end or 0) - recording.length(rate) / rate
        if overrun > _ROUNDING_SECONDS:
            place = f" ({clip.listed_at})" if clip.listed_at else ""
            clipped.append(f"{clip.id} by {overrun:.2f} s{place}")
    report(name, rejects, options.on_reject)
    if clipped:
        segments = counted(len(clipped), "segment")
        log.warning("Clipped %s that ran past the recording's end: %s.", segments, some_of(clipped))
    _warn_of_upsampling(name, opened, rate)
    warn_of_damage(opened)
    counts = {
        clips[item].id: _channel_count(recording, clips[item].channel)
        for item, recording in recordings.items()
    }
    content = Audio(rate, common_channels(name, counts, options.channels))
    channels = [clip.channel for clip in clips]
    reader = _ClipReader(content, recordings, first_samples, channels, lengths)
    ids, sessions = [clip.id for clip in clips], [clip.session for clip in clips]
    return assemble(name, content, reader, ids, lengths, speakers, sessions)


def _refuse_repeated_ids(clips: Sequence[ListedUtterance]) -> None:
    seen: dict[str, ListedUtterance] = {}
    for clip in clips:
        if (first := seen.setdefault(clip.id, clip)) is not clip:
            here, there = clip.listed_at or str(clip.location), first.listed_at or first.location
            cause = f"{here} repeats the utterance '{clip.id}' of {there}."
            raise malformed(here, cause, "Remove or rename one of them.")


def _speakers(clips: Sequence[ListedUtterance], needed: bool) -> list[str] | None:
    nameless = [clip for clip in clips if not clip.speaker]
    if not nameless:
        return [str(clip.speaker) for clip in clips]
    if needed:
        first, share = nameless[0], f"{len(nameless):,} of {len(clips):,}"
        cause = f"{first.listed_at}: the utterance '{first.id}' has no speaker ({share} have none)."
        raise malformed(first.listed_at, cause, "Name its speaker or remove it.")
    if len(nameless) < len(clips):
        ids = some_of([clip.id for clip in nameless])
        log.warning("Treating the data as unlabelled, since no speaker is given for %s.", ids)
    return None


def _probe_all(name: str, locations: list[Location]) -> dict[Location, Recording | UnusableAudio]:
    if len(locations) >= _MANY_FILES:
        log.info("Reading the headers of %s files in %s.", f"{len(locations):,}", name)
    threads = min(8, usable_cores())
    size = min(_MAX_FILES_A_TASK, 1 + len(locations) // threads)
    batches = [locations[first : first + size] for first in range(0, len(locations), size)]
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(lambda batch: list(map(_probe_or_error, batch)), batches)
        return dict(zip(locations, chain.from_iterable(results), strict=True))


def _probe_or_error(location: Location) -> Recording | UnusableAudio:
    try:
        return probe(location)
    except UnusableAudio as error:  # A new error has no traceback to keep the audio alive.
        return UnusableAudio(error.source, error.reason, with_path(error.detail, error.source))


def _warn_of_upsampling(name: str, recordings: Sequence[Recording], rate: int) -> None:
    upsampled = [recording for recording in recordings if recording.header.sample_rate < rate]
    if upsampled:
        rates = sorted({recording.header.sample_rate for recording in upsampled})
        found = f"{counted(len(upsampled), 'recording')} at {' or '.join(map(str, rates))} Hz"
        files = some_of([str(recording.location) for recording in upsampled])
        message = "%s has %s. Upsampling to %d Hz leaves the upper frequencies missing in %s."
        log.warning(message, name, found, rate, files)
