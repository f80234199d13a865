"""Mixing channels down without losing the voice, and choosing a corpus's one channel count."""

import logging
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, counted, some_of

log = logging.getLogger(__name__)

_FRAME = 256
_WINDOW = np.hanning(_FRAME)
_VOICE_HZ = (100, 4000)
# The same speech through two rooms, or with a delay, correlates less than this either way.
_RELATED = 0.35


def to_mono(samples: NDArray[np.float32], sample_rate: int) -> NDArray[np.float32]:
    """The mean of `[samples, channels]`, after inverting any channel that would cancel another.

    That is decided for each second on its own, so a part that covers `whole_seconds` mixes exactly
    as it does within the whole.
    """
    if samples.ndim == 1 or samples.shape[1] == 1:
        return samples.reshape(-1)
    mono = np.empty(len(samples), np.float32)
    edges = range(sample_rate, len(samples) - sample_rate + 1, sample_rate)
    for second, total in zip(np.split(samples, edges), np.split(mono, edges), strict=True):
        # Adding columns is many times quicker than a mean over a short last axis.
        total[:] = second[:, 0]
        for channel, sign in zip(second.T[1:], _signs(second, sample_rate)[1:], strict=True):
            total += channel if sign > 0 else -channel
    mono /= samples.shape[1]
    return mono


def whole_seconds(start: int, stop: int, samples: int, sample_rate: int) -> tuple[int, int]:
    """The span widened to whole seconds. The last one also takes what is left of `samples`."""
    last = max(0, samples // sample_rate - 1) * sample_rate
    stop += -stop % sample_rate
    return min(start - start % sample_rate, last), samples if stop > last else stop


def _signs(samples: NDArray[np.float32], sample_rate: int) -> list[int]:
    """1 or -1 for each channel, to agree with the earlier channel that it most resembles."""
    # Summing neighbours leaves about 8 kHz, which is enough to decide and much quicker.
    step, channels = max(1, sample_rate // (2 * _VOICE_HZ[1])), samples.shape[1]
    frames = len(samples) // (step * _FRAME)
    whole = samples[: frames * _FRAME * step].T
    summed = np.array([sum(each[first::step] for first in range(step)) for each in whole])
    low, high = (round(hertz * _FRAME * step / sample_rate) for hertz in _VOICE_HZ)
    spectra = np.fft.rfft(summed.reshape(channels, frames, _FRAME) * _WINDOW)[..., low + 1 : high]
    parts = np.concatenate([spectra.real, spectra.imag], axis=1)
    parts /= np.sqrt(np.square(parts).sum(axis=(1, 2), keepdims=True)) + 1e-30
    powers = np.square(parts).sum(axis=1)  # [channels, bins]
    signs = [1]
    for channel in range(1, channels):
        # Each bin's correlation, weighted by a root of its power. An inverted channel opposes in
        # every bin, which neither a loud hum nor a delay between two microphones can imitate.
        power = powers[:channel] + powers[channel] + 1e-30
        correlation = 2 * np.einsum("ctf,tf->cf", parts[:channel], parts[channel]) / power
        likeness = (correlation * np.cbrt(power)).sum(axis=1) / (np.cbrt(power).sum(axis=1) + 1e-30)
        nearest = int(np.argmax(np.abs(likeness)))
        related = abs(likeness[nearest]) > _RELATED
        signs.append(signs[nearest] * int(np.sign(likeness[nearest])) if related else 1)
    return signs


def common_channels(name: str, counts: Mapping[str, int], wanted: int | None) -> int:
    """The count to read with, given each file's own. `wanted` is as `channels` of `open_corpus`."""
    found = sorted(set(counts.values()))
    if wanted == 1 or found in ([], [1]):
        return 1

    def having(count: int) -> list[str]:
        return [file for file, own in counts.items() if own == count]

    if found not in ([found[-1]], [1, 2]) or wanted not in (None, found[-1]):
        kinds = "; ".join(
            f"{counted(count, 'channel')} in {some_of(having(count))}" for count in found
        )
        target = f"{wanted} channels" if wanted else "the same number of channels"
        raise UserError(f"{name} has {kinds}. Convert them all to {target}, or to mono.")
    if mono := having(1):
        log.warning(
            "%s mixes mono with stereo, so both channels get the same signal in: %s.",
            *(name, some_of(mono)),
        )
    return found[-1]


def doubled(mono: NDArray[np.float32]) -> NDArray[np.float32]:
    """`[samples]` as `[samples, 2]`."""
    return np.stack([mono, mono], axis=1)
