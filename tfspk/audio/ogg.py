"""What libsndfile overlooks in an Ogg file's pages: its ending, other streams, and gaps."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_PAGE_MARK = b"OggS\0"
_PAGE = struct.Struct("<5xBqI8xB")  # flags, samples so far, stream, number of segment sizes
_LARGEST_PAGE = 65307
_START_OF_STREAM = b"\2"
_END_OF_STREAM = 4
_CONTINUED = 1
_FULL_SEGMENT = 255
# An Opus frame's samples at 48 kHz, by the top five bits of its packet's first byte (RFC 6716).
_OPUS_FRAME = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
_LONGEST_OPUS_PACKET = 5760


class OggEnding(NamedTuple):
    """How an Ogg file ends. `last_page_samples` is None unless its last two pages are found."""

    last_page_samples: int | None
    is_complete: bool
    has_several_streams: bool


def ogg_ending(file: BinaryIO) -> OggEnding:
    _, _, first_stream, segments = _PAGE.unpack(file.read(_PAGE.size))
    file.seek(sum(file.read(segments)), io.SEEK_CUR)
    has_second_track = file.read(len(_PAGE_MARK) + 1) == _PAGE_MARK + _START_OF_STREAM
    file.seek(max(0, file.seek(0, io.SEEK_END) - 2 * _LARGEST_PAGE))
    pages = _pages_backwards(file.read())
    if (last := next(pages, None)) is None:
        return OggEnding(None, is_complete=False, has_several_streams=has_second_track)
    flags, position, stream = last
    _, previous_position, _ = next(pages, (0, -1, 0))
    return OggEnding(
        position - previous_position if 0 <= previous_position <= position else None,
        is_complete=bool(flags & _END_OF_STREAM),
        has_several_streams=has_second_track or stream != first_stream,
    )


def _pages_backwards(tail: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields the flags, position in samples and stream of each complete page, the last first."""
    start = limit = len(tail)
    while (start := tail.rfind(_PAGE_MARK, 0, start)) >= 0:
        sizes = start + _PAGE.size
        if sizes <= limit:
            flags, position, stream, segments = _PAGE.unpack_from(tail, start)
            if sizes + segments + sum(tail[sizes : sizes + segments]) <= limit:
                yield flags, position, stream
                limit = start


def opus_has_gaps(file: BinaryIO) -> bool:
    """Whether the pages count more samples than their packets hold, as where packets were lost."""
    expected = None
    while len(raw := file.read(_PAGE.size)) == _PAGE.size and raw.startswith(_PAGE_MARK):
        flags, position, _, segments = _PAGE.unpack(raw)
        sizes = file.read(segments)
        body = file.read(sum(sizes))
        if expected is None:  # Counting begins after the first page of sound.
            expected = position if position > 0 else None
            continue
        offset, is_continued = 0, bool(flags & _CONTINUED)
        for size in sizes:
            if size and not is_continued:
                expected += _opus_samples(body[offset : offset + 2])
            offset, is_continued = offset + size, size == _FULL_SEGMENT
        if position > expected + _LONGEST_OPUS_PACKET:
            return True
    return False


def _opus_samples(packet_start: bytes) -> int:
    first, second = packet_start.ljust(2, b"\0")
    return _OPUS_FRAME[first >> 3] * (1, 2, 2, second & 63)[first & 3]
