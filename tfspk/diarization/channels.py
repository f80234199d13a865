"""Splits a call into a track for each channel, after checking that they hold different people."""

from itertools import permutations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfspk.audio import convert
from tfspk.audio.waveform import Audio, Waveform
from tfspk.base.errors import UserError
from tfspk.diarization.segmentation import HOP, RATE

# All levels are in dB.
_CROSSTALK = -12  # A channel that is this far below another carries only its echo.
_ECHO_MARGIN = 4  # In a call with a louder echo, a channel must exceed the echo by this much.
_SILENCE = -90
_LOUD = 20  # A block is loud if it is less than this far below its channel's peaks.
_APART = 8  # Two levels this far apart differ. Lossy coding moves a loud one by far less.
_EQUAL = 3  # Two levels this close are equal.

_BLOCK, _BLOCKS_AT_ONCE = RATE // 10, 300  # Levels are compared in blocks of this many samples.
_LEVEL_FRAMES = 15  # For muting an echo, power is summed over this many frames.


def split_channels(whole: Waveform) -> list[Waveform]:
    """A mono track for each channel. Refuses channels that are copies or mixes of each other."""
    assert isinstance(whole.content, Audio)
    if whole.content.channels == 1:
        return [whole]
    levels = _levels(whole)
    audible = [number for number, own in enumerate(levels) if own.max(initial=-np.inf) > _SILENCE]
    for first, second in permutations(audible, 2):
        if _is_same_sound(levels[first], levels[second]):
            cause = f"Channels {first + 1} and {second + 1} of {whole.name} hold the same sound"
        elif _is_mixed_into(levels[first], levels[second]):
            cause = f"Channel {second + 1} of {whole.name} also holds all of channel {first + 1}"
        else:
            continue
        cause += ", so they are not one person each."
        raise UserError(cause, "Drop `by_channel`.", path=whole.name, code="invalid_argument")
    return [
        _without_echo(whole, channel, np.array([_echo_limit(own, other) for other in levels]))
        for channel, own in enumerate(levels)
    ]


def _levels(whole: Waveform) -> NDArray[np.float32]:
    """`[channels, blocks]` in dB. Unlike samples, levels survive coding, inversion and delay."""
    powers = []
    for start in range(0, len(whole), _BLOCK * _BLOCKS_AT_ONCE):
        samples = whole.read(start, _BLOCK * _BLOCKS_AT_ONCE)
        padded = np.pad(samples, ((0, -len(samples) % _BLOCK), (0, 0)), "edge")
        powers.append(padded.reshape(-1, _BLOCK, samples.shape[1]).var(axis=1))
    return 10 * np.log10(np.concatenate(powers).T + 1e-12)


def _is_same_sound(first: NDArray, second: NDArray) -> bool:
    """Whether one is the other at some gain. In a true call, each is at times the louder."""
    low, high = np.percentile((first - second)[_is_loud(first) | _is_loud(second)], [25, 75])
    return not _stands_out(first, second + low) and not _stands_out(second + high, first)


def _is_mixed_into(part: NDArray, mix: NDArray) -> bool:
    """Whether `mix` holds all of `part`, as a screen recorder's mix holds its microphone."""
    gain = np.percentile((mix - part)[_is_loud(part)], 10)
    return abs(gain) < _EQUAL and not _stands_out(part, mix)


def _stands_out(own: NDArray, other: NDArray) -> bool:
    """Whether `own` is far louder than `other` for a word's length, or more in a long call."""
    nearby = sliding_window_view(np.pad(other, 1, "edge"), 3).max(axis=1)
    loud = _is_loud(own)
    return np.sum(loud & (own > nearby + _APART)) >= 2 + loud.sum() // 1000


def _is_loud(levels: NDArray) -> NDArray[np.bool_]:
    return levels > np.percentile(levels[levels >= levels.max() - 60], 99) - _LOUD


def _echo_limit(own: NDArray, other: NDArray) -> float:
    """The share of the other channel's power below which this one only carries its echo."""
    below = (own - other)[_is_loud(other) & (own < other)]
    echo = np.median(below) if len(below) else -np.inf
    return float(10 ** (np.clip(echo + _ECHO_MARGIN, _CROSSTALK, 0) / 10))


def _without_echo(whole: Waveform, channel: int, limits: NDArray) -> Waveform:
    """One channel, muted wherever it is below its `_echo_limit` for another."""

    def read(start: int, count: int) -> NDArray[np.float32]:
        samples = whole.read(start, count)
        padded = np.pad(samples, ((0, -len(samples) % HOP + _LEVEL_FRAMES * HOP), (0, 0)))
        powers = padded.reshape(-1, HOP, samples.shape[1]).var(axis=1).T
        levels = np.array([np.convolve(own, np.ones(_LEVEL_FRAMES), "same") for own in powers])
        is_own = np.repeat(levels[channel] >= (limits[:, np.newaxis] * levels).max(axis=0), HOP)
        return convert(samples[:, channel] * is_own[: len(samples)], RATE, RATE)

    return Waveform(whole.name, Audio(RATE), read, whole.spans)
