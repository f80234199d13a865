"""Decoding with libsndfile: WAV, FLAC, Ogg, SPHERE, AIFF and their relatives."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfspk.audio.header import INEXACT_SEEK_SECONDS, LEAD_IN_SECONDS, Header, Truncated, Undecodable
from tfspk.audio.kinds import Coding
from tfspk.audio.ogg import OggEnding, ogg_ending, opus_has_gaps
from tfspk.audio.wav import Repaired, Repairs, wav_repairs

_UNKNOWN_LENGTH = 2**62
_LARGEST_VORBIS_BLOCK = 8192
_BLOCK_SAMPLES = 4096
_WAV_MARKS = (b"RIFF", b"RIFX", b"RF64")
# Programs that write to a pipe cannot know the size, and claim 2 GB or 4 GB instead.
_PLACEHOLDER_SIZE = 0x7F000000
_SPHERE_COUNT = re.compile(rb"sample_count -i (\d+)")
_SHORT_DATA_CHUNK = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)")


def read_header(source: str | bytes, magic: bytes) -> Header:
    """Reads a file's header. `source` is its path or its content, and `magic` its first bytes."""
    with _raw(source) as raw:
        repairs, claimed = wav_repairs(raw) if magic.startswith(_WAV_MARKS) else ((), 0)
    with _opened(source, repairs) as file, _raw(source) as raw:
        if file.format == "MP3":
            raise Undecodable("libsndfile would guess its length")
        if file.frames >= _UNKNOWN_LENGTH:
            raise Undecodable("its header gives no length")
        if file.subtype == "OPUS" and opus_has_gaps(raw):
            raise Undecodable("it has gaps, which libsndfile would close up")
        if file.format == "OGG":
            raw.seek(0)
            return _ogg_header(file, ogg_ending(raw))
        if file.format == "FLAC" and file.frames:
            _check_last_sample(file)
        return Header(
            file.samplerate,
            file.channels,
            file.frames,
            seek_limit=file.frames if file.seekable() else None,
            cut_short=_is_cut_short(file, source),
            overlong=bool(repairs) and 0 < claimed < _PLACEHOLDER_SIZE,
            repairs=repairs,
        )


def measure_headerless(source: str | bytes, coding: Coding) -> Header:
    with _opened(source, (), coding) as file:
        seek_limit = file.frames if file.seekable() else None
        return Header(coding.sample_rate, 1, file.frames, seek_limit, coding=coding)


def decode(source: str | bytes, header: Header, start: int, stop: int) -> NDArray[np.float32]:
    """Samples `start` to `stop`, as `[samples, channels]`."""
    with _opened(source, header.repairs, header.coding) as file:
        first = min(start, header.seek_limit or 0)
        if file.subtype == "OPUS":
            far = start > INEXACT_SEEK_SECONDS * header.sample_rate
            first = start - LEAD_IN_SECONDS * header.sample_rate if far else 0
        if first:
            file.seek(first)
        count = stop - first
        if file.subtype == "VOX_ADPCM":  # libsndfile decodes both samples of a byte, asked or not.
            count += count % 2
        return file.read(count, dtype="float32", always_2d=True)[start - first : stop - first]


def decode_blocks(source: str | bytes, header: Header) -> Iterator[NDArray[np.float32]]:
    """Yields the whole file as consecutive `[samples, channels]` blocks."""
    with _opened(source, header.repairs, header.coding) as file:
        while len(block := file.read(_BLOCK_SAMPLES, dtype="float32", always_2d=True)):
            yield block


@contextmanager
def _opened(
    source: str | bytes, repairs: Repairs, coding: Coding | None = None
) -> Iterator[soundfile.SoundFile]:
    layout: dict[str, Any] = {}
    if coding is not None:
        layout = {"format": "RAW", "subtype": coding.name, "samplerate": coding.sample_rate}
        layout |= {"channels": 1, "endian": "LITTLE" if coding.name.startswith("PCM") else "FILE"}
    try:
        with ExitStack() as stack:
            readable: Any = io.BytesIO(source) if isinstance(source, bytes) else os.fsencode(source)
            if repairs:
                readable = Repaired(stack.enter_context(_raw(source)), repairs)
            yield stack.enter_context(soundfile.SoundFile(readable, **layout))
    except soundfile.LibsndfileError as error:
        raise Undecodable(error.error_string.rstrip(".")) from error
    except TypeError as error:
        # soundfile asks for a rate and a sample type when the name ends in .raw.
        raise Undecodable("it has no header") from error


def _ogg_header(file: soundfile.SoundFile, ending: OggEnding) -> Header:
    if ending.has_several_streams:
        raise Undecodable("it holds several streams, and libsndfile would read only the first")
    seek_limit = file.frames
    if file.subtype == "VORBIS":
        # A seek into the last page lands late, by the padding that the encoder added there.
        last_page = file.frames if ending.last_page_samples is None else ending.last_page_samples
        seek_limit = max(0, file.frames - last_page - _LARGEST_VORBIS_BLOCK)
    return Header(file.samplerate, file.channels, file.frames, seek_limit, not ending.is_complete)


def _check_last_sample(file: soundfile.SoundFile) -> None:
    """Refuses a truncated FLAC file, whose header libsndfile would believe."""
    try:
        file.seek(file.frames - 1)
    except soundfile.LibsndfileError as error:
        raise Truncated(f"it ends before the {file.frames:,} samples that it claims") from error


def _is_cut_short(file: soundfile.SoundFile, source: str | bytes) -> bool:
    """Whether the file is truncated. libsndfile reads what is there, and at best logs that."""
    if file.format == "NIST":
        with _raw(source) as raw:
            claimed = _SPHERE_COUNT.search(raw.read(1024))
        # Some writers count the samples of all channels together.
        return claimed is not None and int(claimed[1]) > file.frames * file.channels
    sizes = _SHORT_DATA_CHUNK.search(file.extra_info)
    return sizes is not None and int(sizes[2]) < int(sizes[1]) < _PLACEHOLDER_SIZE


def _raw(source: str | bytes) -> BinaryIO:
    """Opens a path, or a file's content, as a binary file."""
    return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")
