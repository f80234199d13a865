"""A small copy of a recording that any browser plays."""

import io
from collections.abc import Callable

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfspk.audio.resampling import convert, resample_part, resampled_length

_RATE, _BLOCK = 16_000, 960_000
_COMPRESSION = 0.85  # 32 kbit/s, or 14 MB an hour. A constant bit rate keeps seeking exact.


def as_mp3(read: Callable[[int, int], NDArray[np.float32]], length: int, rate: int) -> bytes:
    """Encodes `length` samples at `rate` Hz, which `read(start, count)` gives, as mono mp3."""

    def fetch(first: int, stop: int) -> NDArray[np.float32]:
        return convert(read(first, min(stop, length) - first), rate, rate)

    file, total = io.BytesIO(), resampled_length(length, rate, _RATE)
    with soundfile.SoundFile(
        file, "w", _RATE, 1, format="MP3", compression_level=_COMPRESSION, bitrate_mode="CONSTANT"
    ) as sound:
        for start in range(0, total, _BLOCK):
            sound.write(resample_part(fetch, rate, _RATE, start, _BLOCK).clip(-1, 1))
    return file.getvalue()
