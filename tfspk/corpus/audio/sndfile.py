"""Decoding with libsndfile: WAV, FLAC, Ogg, SPHERE, AIFF and their relatives."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfspk.corpus.audio.header import Header, Truncated, Undecodable

_UNKNOWN_LENGTH = 2**62
# Programs that write to a pipe cannot know the size, and claim 2 GB or 4 GB instead.
_PLACEHOLDER_SIZE = 0x7F000000
_SHORT_DATA_CHUNK = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)")


def read_header(source: str | bytes) -> Header:
    """`source` is a path, or a file's content."""
    with _opened(source) as file:
        if file.frames >= _UNKNOWN_LENGTH:
            raise Undecodable("its header gives no length")
        if file.format == "FLAC" and file.frames:
            _check_last_sample(file)
        return Header(
            file.samplerate, file.channels, file.frames, file.seekable(), _is_cut_short(file)
        )


def decode(source: str | bytes, header: Header, start: int, stop: int) -> NDArray[np.float32]:
    """Samples `start` to `stop`, as `[samples, channels]`."""
    with _opened(source) as file:
        first = _safe_seek_point(file, start) if header.seekable else 0
        if first:
            file.seek(first)
        return file.read(stop - first, dtype="float32", always_2d=True)[start - first :]


def _safe_seek_point(file: soundfile.SoundFile, start: int) -> int:
    return start


@contextmanager
def _opened(source: str | bytes) -> Iterator[soundfile.SoundFile]:
    try:
        readable = io.BytesIO(source) if isinstance(source, bytes) else os.fsencode(source)
        with soundfile.SoundFile(readable) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise Undecodable(error.error_string.rstrip(".")) from error
    except TypeError as error:
        # soundfile asks for a rate and a sample type when the name ends in .raw.
        raise Undecodable("it has no header") from error


def _check_last_sample(file: soundfile.SoundFile) -> None:
    """libsndfile believes a FLAC header, however little data follows it."""
    try:
        file.seek(file.frames - 1)
    except soundfile.LibsndfileError as error:
        raise Truncated(f"it ends before the {file.frames:,} samples that it claims") from error


def _is_cut_short(file: soundfile.SoundFile) -> bool:
    """libsndfile shortens a truncated file to what is there, and says so only in its log."""
    notes = file.extra_info
    if sizes := _SHORT_DATA_CHUNK.search(notes):
        return int(sizes[2]) < int(sizes[1]) < _PLACEHOLDER_SIZE
    return "lacks an end-of-stream bit" in notes or "Junk after the last page" in notes
