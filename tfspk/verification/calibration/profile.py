"""A clip's profile: some fifty measures of how it was recorded, whoever speaks in it.

An embedding cannot tell a strange channel from a strange voice. These measures, taken from the
sound itself, move when anything is done to it, and need no list of what can be done.
"""

from functools import cache
from importlib.resources import files

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfspk.audio import convert
from tfspk.audio.waveform import Waveform

_RATE, _WINDOW, _HOP, _BANDS = 16000, 512, 256, 12
_PIECE_SECONDS, _MOST_PIECES = 6, 10
_ENOUGH_SECONDS = 3  # A longer clip is no harder to judge.
_PERIODS = slice(_RATE // 500, _RATE // 60)  # Of a voice, in samples.


def profile_of(waveform: Waveform, speech_seconds: float) -> NDArray[np.float32]:
    """The mean over pieces that cover the waveform, or lie evenly along a long one."""
    rate = waveform.sample_rate
    size = min(len(waveform), _PIECE_SECONDS * rate)
    starts = np.linspace(0, len(waveform) - size, min(round(len(waveform) / size), _MOST_PIECES))
    pieces = [_measures(convert(waveform.read(int(start), size), rate, _RATE)) for start in starts]
    amounts = np.log(np.clip(speech_seconds, 0.1, _ENOUGH_SECONDS))
    return np.append(np.mean(pieces, axis=0), amounts).astype(np.float32)


def ordinary_covariance() -> NDArray[np.float32]:
    """`[measures, measures]`, among people's own rooms and microphones."""
    with files(__package__).joinpath("profile.npz").open("rb") as file, np.load(file) as stored:
        return stored["covariance"]


def _measures(samples: NDArray[np.float32]) -> NDArray[np.floating]:
    samples = (samples - samples.mean()) / (samples.std() + 1e-12)
    samples = np.pad(samples, (0, max(0, 8 * _WINDOW - len(samples))), "wrap")
    frames = sliding_window_view(samples, _WINDOW)[::_HOP]
    spectra = np.fft.rfft(frames * np.hanning(_WINDOW).astype(np.float32))
    powers = (spectra.real**2 + spectra.imag**2).astype(np.float32)
    powers += 1e-6 * powers.mean() + 1e-12  # Below this, only rounding is left.
    levels, fine = np.log(powers @ _bands()), np.log(powers)
    loudness = levels.mean(axis=1)
    loud = loudness >= np.median(loudness)
    return np.concatenate(
        [
            _of_bands(levels),
            _of_changes(levels),
            _of_harmonics(fine, loud),
            _of_waveform(frames[loud]),
        ]
    )


def _of_bands(levels: NDArray) -> NDArray:
    """Which bands carry sound, how far above their floor, and whether they move as one."""
    floor, top = np.percentile(levels, [10, 90], axis=0)
    scaled = (levels - levels.mean(axis=0)) / (levels.std(axis=0) + 1e-3)
    together = (scaled[:, 2:] * scaled[:, :-2]).mean(axis=0)
    return np.concatenate([top - top.max(), np.log1p(top - floor), _thinned(together, 5)])


def _of_changes(levels: NDArray) -> NDArray:
    """How fast the bands move, and whether they fall as fast as they rise, as no room lets them."""
    quick, slow = (levels[lag:] - levels[:-lag] for lag in (1, 5))
    speeds = [np.log(np.abs(each).mean(axis=0) + 0.1) for each in (quick, slow)]
    lopsided = (quick**3).mean(axis=0) / (quick.std(axis=0) + 0.1) ** 3
    return np.concatenate([*(_thinned(each, 4) for each in speeds), [lopsided.mean()]])


def _of_harmonics(fine: NDArray, loud: NDArray[np.bool_]) -> NDArray:
    """The pitch, how clear and steady its harmonics are, and the ripple that never moves."""
    ripple = fine[:, 2:-2] - (fine[:, :-4] + fine[:, 4:]) / 2
    voiced = ripple[loud][:, :120]
    clear = np.log(_thinned(np.abs(ripple[loud]).mean(axis=0), 6)[:4] + 0.1)
    steady = _thinned((voiced[2:] * voiced[:-2]).mean(axis=0), 2) / (voiced.var() + 0.1)
    fixed = [np.abs(ripple[rows].mean(axis=0)) for rows in (loud, np.ones_like(loud) ^ loud)]
    cepstra = np.fft.irfft(fine[loud] - fine.mean(axis=0))[:, _PERIODS.start : _WINDOW // 2]
    peaks, periods = cepstra.max(axis=1), _PERIODS.start + cepstra.argmax(axis=1)
    pitch = np.log(np.median(periods[peaks >= np.median(peaks)]))
    standing = [np.log(_thinned(each[:120], 3) + 0.05) for each in fixed]
    return np.concatenate([clear, steady, *standing, [np.log(peaks.mean() + 0.01), pitch]])


def _of_waveform(frames: NDArray) -> NDArray:
    """How peaked, how lopsided and how even the loud frames are: what distortion changes."""
    frames = frames - frames.mean(axis=1, keepdims=True)
    squares = frames * frames
    power = squares.mean(axis=1) + 1e-9
    peaked = np.log((squares * squares).mean(axis=1) / power**2 + 0.1)
    lopsided = np.abs((squares * frames).mean(axis=1) / power**1.5).mean()
    peaks = np.percentile(np.log(squares.max(axis=1) + 1e-9), [50, 80, 100])
    return np.array([peaked.mean(), lopsided, *np.log(peaks[2] - peaks[:2] + 0.1)])


def _thinned(values: NDArray, count: int) -> NDArray:
    return np.array([each.mean() for each in np.array_split(values, count)])


@cache
def _bands() -> NDArray[np.float32]:
    """`[bins, _BANDS]`, side by side on the mel scale."""
    mels = np.log1p(np.fft.rfftfreq(_WINDOW, 1 / _RATE) / 700)
    band = np.digitize(mels, np.linspace(np.log1p(50 / 700), np.log1p(7500 / 700), _BANDS + 1))
    return (band[:, np.newaxis] == np.arange(1, _BANDS + 1)).astype(np.float32)
