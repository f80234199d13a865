"""Decoding with the FFmpeg libraries inside PyAV: mp3, m4a, and what libsndfile cannot read."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tfspk.corpus.audio.header import (
    INEXACT_SEEK_AFTER_SECONDS,
    LEAD_IN_SECONDS,
    Header,
    Undecodable,
)
from tfspk.corpus.audio.resampling import to_float

if TYPE_CHECKING:
    from av import AudioFrame

# FFmpeg also knows playlists, which would make it open other files and network addresses.
_OPEN_OPTIONS = {
    "format_whitelist": "aac,aiff,amr,ape,asf,caf,flac,matroska,mov,mp3,nistsphere,ogg,w64,wav,wv,"
    "avi,flv,mpeg,mpegts",
    "protocol_whitelist": "file",
}
# In these containers a packet's time stamp is an exact count of samples.
_EXACTLY_TIMED = ("mp3", "mov")
_EDGE_PACKETS = 16
# A tag or padding after the audio arrives as a packet or two that do not decode.
_MAX_TRAILING_JUNK = 4
_CONVERT = "convert it to WAV or FLAC, for example with ffmpeg"
_CHANGING = f"its rate or channels change midway; {_CONVERT}"
_UNKNOWN = f"it is damaged, or in no audio format that tfspk reads; if it plays, {_CONVERT}"


def read_header(source: str | bytes) -> Header:
    """`source` is a path, or a file's content.

    The duration in these headers is often an estimate. The true length comes from the packets'
    time stamps, or from decoding where those cannot be trusted.
    """
    with _opened(source) as (container, stream):
        timed = container.format.name.startswith(_EXACTLY_TIMED)
        if timed and (header := _header_from_time_stamps(container, stream)):
            return header
    with _opened(source) as (container, stream):
        shapes, samples = set(), 0
        for frame in _decoded(stream, container.demux(stream)):
            shapes.add((frame.sample_rate, len(frame.layout.channels)))
            samples += frame.samples
    if len(shapes) != 1:
        raise Undecodable(_CHANGING if shapes else _UNKNOWN)
    return Header(*shapes.pop(), samples=samples, seek_limit=None)


def decode(source: str | bytes, header: Header, start: int, stop: int) -> NDArray[np.float32]:
    """Samples `start` to `stop`, as `[samples, channels]`."""
    pieces = [np.zeros((0, header.channels), np.float32)]
    with _opened(source) as (container, stream):
        for position, frame in _frames_from(container, stream, header, start):
            if position + frame.samples > start:
                pieces.append(_samples(frame, header)[max(0, start - position) : stop - position])
            if position + frame.samples >= stop:
                break
    return np.concatenate(pieces)


def play(source: str | bytes, header: Header) -> Iterator[NDArray[np.float32]]:
    """The whole file in consecutive pieces, each `[samples, channels]`."""
    with _opened(source) as (container, stream):
        for frame in _decoded(stream, container.demux(stream)):
            yield _samples(frame, header)


@contextmanager
def _opened(source: str | bytes) -> Iterator[tuple[Any, Any]]:
    import av

    readable = io.BytesIO(source) if isinstance(source, bytes) else f"file:{source}"
    # Before 19, PyAV raises on a tag that is not UTF-8. From 19 it has no such keyword.
    is_strict = int(av.__version__.partition(".")[0]) < 19
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
    try:
        with av.open(readable, "r", container_options=_OPEN_OPTIONS, **lenient) as container:
            if not container.streams.audio:
                raise Undecodable("it has no audio stream")
            if container.streams.audio[0].codec_context is None:
                raise Undecodable(f"tfspk has no decoder for its codec; {_CONVERT}")
            yield container, container.streams.audio[0]
    except av.FFmpegError as error:
        if isinstance(error, FileNotFoundError | PermissionError):
            raise Undecodable(str(error.strerror)) from error
        raise Undecodable(_UNKNOWN) from error


def _decoded(stream: Any, packets: Iterable[Any]) -> Iterator[AudioFrame]:
    """Packets that do not decode are damage, unless no audio follows them."""
    import av

    failures = 0
    for packet in packets:
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            failures, frames = failures + 1, []
        if failures > (0 if frames else _MAX_TRAILING_JUNK):
            raise Undecodable("it is damaged midway, or is several files joined together")
        yield from frames


def _header_from_time_stamps(container: Any, stream: Any) -> Header | None:
    """Decodes only the packets at each end, where the encoder's padding is trimmed."""
    packets = (packet for packet in container.demux(stream) if packet.size)
    head = list(islice(packets, _EDGE_PACKETS))
    tail: deque[Any] = deque(maxlen=_EDGE_PACKETS)
    if len(head) < _EDGE_PACKETS or any(packet.pts is None for packet in head):
        return None
    step, expected = head[-1].duration, head[-1].pts
    if head[-1].pts - head[0].pts != step * (_EDGE_PACKETS - 1):
        return None
    for packet in packets:
        expected += step
        if packet.pts != expected:
            return None
        tail.append(packet)
    frames = list(_decoded(stream, [*head, *tail, None]))
    if not frames or len({(frame.sample_rate, frame.layout.name) for frame in frames}) > 1:
        return None
    first, last = frames[0], frames[-1]
    samples = _distance(first, last, stream.time_base) + last.samples
    cut_short = samples / first.sample_rate < _claimed_seconds(container, stream) - 0.5
    return Header(first.sample_rate, len(first.layout.channels), samples, samples, cut_short)


def _claimed_seconds(container: Any, stream: Any) -> float:
    """The header's duration, or 0 where it may be a guess from the bit rate."""
    # An mp3 that starts late has an encoder's tag, which also gives its true length.
    if not stream.duration or (container.format.name == "mp3" and not stream.start_time):
        return 0
    return float(stream.duration * stream.time_base)


def _frames_from(
    container: Any, stream: Any, header: Header, start: int
) -> Iterable[tuple[int, AudioFrame]]:
    """Frames with the number of their first sample, beginning at or before sample `start`."""
    seconds = Fraction(start, header.sample_rate)
    settles = stream.codec_context.name.startswith(("mp3", "alac"))
    earliest = 2 * LEAD_IN_SECONDS if settles else INEXACT_SEEK_AFTER_SECONDS
    if header.seek_limit and seconds > earliest:
        first: Any = next(_decoded(stream, container.demux(stream)))
        ticks = int((seconds - LEAD_IN_SECONDS) / stream.time_base)
        container.seek(first.pts + ticks, stream=stream)
        for frame in _decoded(stream, container.demux(stream)):
            yield _distance(first, frame, stream.time_base), frame
    else:
        position = 0
        for frame in _decoded(stream, container.demux(stream)):
            yield position, frame
            position += frame.samples


def _distance(first: Any, later: Any, time_base: Fraction) -> int:
    return round((later.pts - first.pts) * time_base * first.sample_rate)


def _samples(frame: AudioFrame, header: Header) -> NDArray[np.float32]:
    if (frame.sample_rate, len(frame.layout.channels)) != (header.sample_rate, header.channels):
        raise Undecodable(_CHANGING)
    raw = frame.to_ndarray()
    return to_float(raw.T if frame.format.is_planar else raw.reshape(-1, header.channels))
