"""What a file says of itself, and what libsndfile gets wrong of it: WAV sizes."""

import io
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from tfspk.audio.clock import Gap
from tfspk.audio.kinds import Coding

# A lossy decoder depends on what came before, so after a seek it starts this early.
LEAD_IN_SECONDS = 1
# Opus and AAC never quite settle after a seek, so earlier parts are decoded from the start.
INEXACT_SEEK_AFTER_SECONDS = 30

_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_TRAILERS = (b"LIST", b"id3 ", b"ID3", b"TAG", b"APETAGEX", b"RIFF")  # Even if cut short.
_MOST_CHUNKS = 1000
_MOST_JUNK_BYTES = 4096
_BYTES_AT_ONCE = 1 << 20

Repairs = tuple[tuple[int, bytes], ...]


class Undecodable(Exception):
    """A decoder's own account of why it gave up."""


class NoSound(Undecodable):
    """The file is in order, and has no audio track."""


class Truncated(Undecodable):
    """The format is known and the data is missing, so no other decoder need be tried."""


@dataclass(frozen=True, slots=True)
class Header:
    """A recording's format.

    Attributes:
        sample_rate: In Hz.
        samples: The length of one channel, with its gaps.
        seek_limit: The last sample that a seek reaches exactly; None if the file cannot seek.
        cut_short: Whether the file ends before it claims to. `samples` is what is there.
        unclaimed: Whether it goes on after the end that it claims. `samples` includes that.
        repairs: The bytes to read in place of the file's own, by their offset.
        coding: How the samples are stored, if the file has no header to say so.
        track, tracks: Which audio track this is, counted from 0, and how many the file has.
        gaps: Where a player is silent, because the track starts late or has no packets.
        has_broken_clock: Whether the time stamps make a jump that is too long to fill.
    """

    sample_rate: int
    channels: int
    samples: int
    seek_limit: int | None
    cut_short: bool = False
    unclaimed: bool = False
    repairs: Repairs = ()
    coding: Coding | None = None
    track: int = 0
    tracks: int = 1
    gaps: tuple[Gap, ...] = ()
    has_broken_clock: bool = False


def open_source(source: str | bytes) -> BinaryIO:
    """`source` is a path, or a file's content."""
    return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")


def wav_repairs(source: str | bytes) -> tuple[Repairs, int]:
    """What makes libsndfile read all of a WAV file's audio, and the bytes that the header claims.

    A program that streams a recording, or is stopped, leaves that size at 0 or out of date.
    """
    with open_source(source) as file:
        head, end = file.read(36), file.seek(0, io.SEEK_END)
        order, start = ">" if head.startswith(b"RIFX") else "<", 12
        for _ in range(_MOST_CHUNKS):
            name, size = _chunk_at(file, start, order)
            start += 8
            if name in (b"data", b""):
                break
            start += size + size % 2
        if is_rf64 := head[12:16] == b"ds64":
            size = int.from_bytes(head[28:36], "little")
        stop = start + size
        if name != b"data" or stop >= end or _trails(file, stop, order):
            return (), size
        if size and (end - stop <= _MOST_JUNK_BYTES or _only_zeros_from(file, stop)):
            return (), size
    if is_rf64:
        return ((20, struct.pack("<QQ", end - 8, end - start)),), size
    # libsndfile marks its own unfinished files so, and reads those to their end, even past 4 GB.
    return ((4, struct.pack(f"{order}I", 8)), (start - 4, bytes(4))), size


def _chunk_at(file: BinaryIO, start: int, order: str) -> tuple[bytes, int]:
    file.seek(start)
    return struct.unpack(f"{order}4sI", raw) if len(raw := file.read(8)) == 8 else (b"", 0)


def _trails(file: BinaryIO, start: int, order: str) -> bool:
    """Whether what begins at `start` is another chunk or a tag, and so not audio."""
    end = file.seek(0, io.SEEK_END)
    for place in (start, start + start % 2):  # Not every writer pads a chunk to an even size.
        name, size = _chunk_at(file, place, order)
        file.seek(place)
        if file.read(8).startswith(_TRAILERS) or (
            _CHUNK_NAME.fullmatch(name) and place + 8 + size <= end
        ):
            return True
    return False


def _only_zeros_from(file: BinaryIO, start: int) -> bool:
    file.seek(start)
    return not any(block.strip(b"\0") for block in iter(lambda: file.read(_BYTES_AT_ONCE), b""))


class Repaired(io.RawIOBase):
    """A view of a file in which some bytes are replaced."""

    def __init__(self, file: BinaryIO, repairs: Repairs) -> None:
        self._file, self._repairs = file, repairs

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self._file.tell()
        content = bytearray(self._file.read(len(buffer)))
        for offset, replacement in self._repairs:
            for place, byte in enumerate(replacement, offset - start):
                if 0 <= place < len(content):
                    content[place] = byte
        buffer[: len(content)] = content
        return len(content)
