"""Tells a copy of a recording, in whatever codec, from the same person speaking again."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfspk.audio import convert
from tfspk.audio.silence import without_silence
from tfspk.audio.waveform import Audio
from tfspk.corpus import Corpus

_RATE, _WINDOW, _HOP = 8000, 256, 64
_BINS = slice(10, 100)  # What a telephone keeps.
_SECONDS, _FRAMES = 4, 500
_MOST_DELAY = 25  # Frames. An encoder may put a fifth of a second in front.


def sound_comparer(corpus: Corpus) -> Callable[[int, int], float]:
    """Gives the correlation of two rows' spectrograms, at the delay where it is highest."""

    @lru_cache(maxsize=256)
    def picture_of(row: int) -> NDArray[np.float32]:
        track = without_silence(corpus.waveform(row))
        if isinstance(content := corpus.content, Audio):
            samples = convert(
                track.read(0, _SECONDS * content.sample_rate), content.sample_rate, _RATE
            )
            frames = sliding_window_view(np.pad(samples, (0, _WINDOW)), _WINDOW)[::_HOP]
            powers = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW))[:, _BINS]) ** 2
            values = np.log(powers + 0.03 * powers.mean(axis=0) + 1e-20).astype(np.float32)
        else:
            values = track.read(0, _FRAMES)
        # Without each frame's level and each bin's, only the detail is left.
        values = values - values.mean(axis=0)
        values -= values.mean(axis=1, keepdims=True)
        return values / (np.linalg.norm(values) + 1e-20)

    def compare(first: int, second: int) -> float:
        products = picture_of(first) @ picture_of(second).T
        return float(
            max(np.trace(products, delay) for delay in range(-_MOST_DELAY, _MOST_DELAY + 1))
        )

    return compare
