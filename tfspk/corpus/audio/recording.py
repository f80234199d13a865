"""One audio file: choosing its decoder, and reading any part of it at any rate."""

import logging
import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tfspk.corpus.audio import ffmpeg, sndfile
from tfspk.corpus.audio.channels import to_mono, whole_seconds
from tfspk.corpus.audio.header import Header, Truncated, Undecodable
from tfspk.corpus.audio.resampling import resample_part, resampled_length
from tfspk.corpus.audio.tape import Blocks, tape_of
from tfspk.corpus.locations import Buffer, Command, Location, output_of
from tfspk.corpus.rejects import BadUtterance

log = logging.getLogger(__name__)

_RATES = range(1000, 768_001)
_MAX_HOURS = 48
_SHORT_SECONDS = 10
_LONGEST_BLOCK = 1 << 19  # In samples: what a decoder may give beyond the last one asked for.
_MAGIC_BYTES = 1024
_PACKED_SPHERE = re.compile(rb"NIST_1A.*?sample_coding -s\d+ (\w+,embedded-[\w.-]+)", re.DOTALL)


class _Decoder(Protocol):
    """The modules `sndfile` and `ffmpeg`."""

    def decode(
        self, source: str | bytes, header: Header, start: int, stop: int
    ) -> NDArray[np.float32]: ...

    def play(self, source: str | bytes, header: Header) -> Blocks: ...


@dataclass(frozen=True, eq=False)
class Recording:
    """A file whose header has been read. Safe to read from threads."""

    location: Location
    header: Header
    decoder: _Decoder

    @property
    def is_sequential(self) -> bool:
        """Whether a part is cheap to read only soon after other parts of the same file."""
        is_long = self.header.samples > _SHORT_SECONDS * self.header.sample_rate
        return isinstance(self.location, Command) or (self.header.seek_limit is None and is_long)

    def length(self, sample_rate: int) -> int:
        return resampled_length(self.header.samples, self.header.sample_rate, sample_rate)

    def read(
        self, sample_rate: int, start: int, count: int, channel: int | None = None
    ) -> NDArray[np.float32]:
        """`[count]` samples from `start`, both at `sample_rate`; all channels' mix by default."""
        fetch = partial(self._mono, channel)
        return resample_part(fetch, self.header.sample_rate, sample_rate, start, count)

    def read_channels(self, sample_rate: int, start: int, count: int) -> NDArray[np.float32]:
        """`[count, channels]` samples from `start`, both at `sample_rate`."""
        return resample_part(self._decoded, self.header.sample_rate, sample_rate, start, count)

    def _mono(self, channel: int | None, start: int, stop: int) -> NDArray[np.float32]:
        if channel is not None or self.header.channels == 1:
            return np.ascontiguousarray(self._decoded(start, stop)[:, channel or 0])
        rate = self.header.sample_rate
        first, last = whole_seconds(start, stop, self.header.samples, rate)
        return to_mono(self._decoded(first, last), rate)[start - first : stop - first]

    def _decoded(self, start: int, stop: int) -> NDArray[np.float32]:
        name, stop = str(self.location), min(stop, self.header.samples)
        try:
            samples = self._decode(start, stop)
        except Undecodable as error:
            raise BadUtterance(name, "unreadable", str(error)) from error
        if len(samples) != stop - start:
            detail = f"it ends before the {self.header.samples:,} samples that it claims"
            raise BadUtterance(name, "unreadable", detail)
        if not np.isfinite(samples).all():
            raise BadUtterance(name, "not finite", "it holds NaN or infinite samples")
        return samples

    def _decode(self, start: int, stop: int) -> NDArray[np.float32]:
        header, source = self.header, _source(self.location)
        if header.seek_limit is None and self.is_sequential and stop - start < header.samples:
            with suppress(OSError):  # With no room for a tape, reading is only slower.
                tape = tape_of(self, partial(self.decoder.play, source, header), header.channels)
                if stop - start + _LONGEST_BLOCK < tape.capacity:
                    return tape.read(start, stop)
        return self.decoder.decode(source, header, start, stop)


def read_audio(path: str | Path, sample_rate: int) -> NDArray[np.float32]:
    """A whole file as mono `[samples]` in -1..1 at `sample_rate` Hz."""
    recording = probe(os.fspath(path))
    if recording.header.sample_rate < sample_rate:
        log.warning(
            "%s is upsampled from %d Hz to %d Hz, so its upper frequencies are missing.",
            *(path, recording.header.sample_rate, sample_rate),
        )
    if recording.header.cut_short:
        log.warning("%s is cut short; reading what is there.", path)
    if recording.header.unclaimed:
        log.warning("%s is longer than its header says; reading all of it.", path)
    return recording.read(sample_rate, 0, recording.length(sample_rate))


def probe(location: Location) -> Recording:
    """Reads the header, choosing the decoder by content. Raises BadUtterance if none can."""
    name, source = str(location), _source(location)
    magic = source[:_MAGIC_BYTES] if isinstance(source, bytes) else _first_bytes(source)
    if not magic:
        raise BadUtterance(name, "empty", "it has 0 bytes")
    try:
        header, decoder = _header_and_decoder(source, magic)
    except Undecodable as error:
        detail = str(error)
        if packed := _PACKED_SPHERE.match(magic):
            detail = (
                f"it is SPHERE coded as {packed[1].decode()}, which tfspk cannot unpack; "
                "convert it, for example with sph2pipe -f wav"
            )
        raise BadUtterance(name, "unreadable", detail) from error
    if header.samples <= 0:
        raise BadUtterance(name, "empty", "it has no samples")
    if header.sample_rate not in _RATES or header.samples > _MAX_HOURS * 3600 * header.sample_rate:
        detail = (
            f"it claims {header.samples:,} samples at {header.sample_rate:,} Hz; the limits are "
            f"{_RATES[0]:,} to {_RATES[-1]:,} Hz and {_MAX_HOURS} hours"
        )
        raise BadUtterance(name, "unreadable", detail)
    return Recording(location, header, decoder)


def _header_and_decoder(source: str | bytes, magic: bytes) -> tuple[Header, _Decoder]:
    # libsndfile guesses the length of an mp3 that has no index, and stops reading at its guess.
    named_mp3 = isinstance(source, str) and source.lower().endswith(".mp3")
    if not (named_mp3 or magic.startswith((b"ID3", b"\xff"))):
        try:
            return sndfile.read_header(source, magic), sndfile
        except Truncated:
            raise
        except Undecodable:
            pass
    return ffmpeg.read_header(source), ffmpeg


def _source(location: Location) -> str | bytes:
    if isinstance(location, Buffer):
        return location.content
    return output_of(location) if isinstance(location, Command) else location


def _first_bytes(path: str) -> bytes:
    try:
        # Opening a named pipe would wait for ever.
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise BadUtterance(path, "unreadable", "it is not a regular file")
        with Path(path).open("rb", buffering=0) as file:
            return file.read(_MAGIC_BYTES)
    except OSError as error:
        raise BadUtterance(path, "unreadable", str(error.strerror)) from error
    except ValueError as error:
        raise BadUtterance(ascii(path), "unreadable", "that is not a valid path") from error
