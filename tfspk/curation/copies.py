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
_BINS = slice(10, 100)  # The band that a telephone keeps.
_SECONDS, _FRAMES = 4, 500  # How much of a clip is compared, of audio and of stored features.
_MOST_DELAY = 25  # In frames. An encoder may add a fifth of a second at the start.


def spectrogram_correlator(corpus: Corpus) -> Callable[[int, int], float]:
    """Returns a function that correlates the spectrograms of two rows, at their best delay."""

    @lru_cache(maxsize=256)
    def spectrogram_of(row: int) -> NDArray[np.float32]:
        track = without_silence(corpus.waveform(row))
        if isinstance(corpus.content, Audio):
            rate = corpus.content.sample_rate
            samples = convert(track.read(0, _SECONDS * rate), rate, _RATE)
            frames = sliding_window_view(np.pad(samples, (0, _WINDOW)), _WINDOW)[::_HOP]
            powers = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW))[:, _BINS]) ** 2
            values = np.log(powers + 0.03 * powers.mean(axis=0) + 1e-20).astype(np.float32)
        else:
            values = track.read(0, _FRAMES)
        # Removing the mean of each bin and of each frame removes the channel and the loudness.
        values = values - values.mean(axis=0)
        values -= values.mean(axis=1, keepdims=True)
        return values / (np.linalg.norm(values) + 1e-20)

    def correlate(first: int, second: int) -> float:
        products = spectrogram_of(first) @ spectrogram_of(second).T
        delays = range(-_MOST_DELAY, _MOST_DELAY + 1)
        return float(max(np.trace(products, delay) for delay in delays))

    return correlate
