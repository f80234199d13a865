"""Mixes channels to mono without cancelling the voice, and picks a corpus's channel count."""

import logging
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, counted, some_of

log = logging.getLogger(__name__)

_FRAME = 256
_WINDOW = np.hanning(_FRAME)
_VOICE_HZ = (100, 4000)
# The same speech through two rooms, or with a delay, has an absolute correlation below this.
_MIN_CORRELATION = 0.35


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
    """Widens a span to whole seconds. The last second runs to the recording's end, `samples`."""
    last = max(0, samples // sample_rate - 1) * sample_rate
    stop += -stop % sample_rate
    return min(start - start % sample_rate, last), samples if stop > last else stop


def _signs(samples: NDArray[np.float32], sample_rate: int) -> list[int]:
    """A sign for each channel, which aligns it with the earlier channel that it most resembles."""
    # Summing neighbours leaves about 8 kHz, which is enough to decide and much quicker.
    step, channels = max(1, sample_rate // (2 * _VOICE_HZ[1])), samples.shape[1]
    frames = len(samples) // (step * _FRAME)
    whole = samples[: frames * _FRAME * step].T
    summed = np.array([sum(signal[first::step] for first in range(step)) for signal in whole])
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
        weights = np.cbrt(power)
        similarity = (correlation * weights).sum(axis=1) / (weights.sum(axis=1) + 1e-30)
        nearest = int(np.argmax(np.abs(similarity)))
        related = abs(similarity[nearest]) > _MIN_CORRELATION
        signs.append(signs[nearest] * int(np.sign(similarity[nearest])) if related else 1)
    return signs


def common_channels(name: str, counts: Mapping[str, int], wanted: int | None) -> int:
    """The channel count of a corpus, given each file's own. `wanted` is as in `open_corpus`."""
    files: dict[int, list[str]] = {count: [] for count in sorted(set(counts.values()))}
    found = list(files)
    if wanted == 1 or found in ([], [1]):
        return 1
    for file, count in counts.items():
        files[count].append(file)
    if found not in ([found[-1]], [1, 2]) or wanted not in (None, found[-1]):
        kinds = [f"{counted(count, 'channel')} in {some_of(files[count])}" for count in found]
        target = f"{wanted} channels" if wanted else "the same number of channels"
        remedy = f"Convert them all to {target}, or to mono."
        raise UserError(f"{name} has {'; '.join(kinds)}.", remedy, path=name)
    if 1 in files:
        message = "%s mixes mono with stereo, so both channels get the same signal in: %s."
        log.warning(message, name, some_of(files[1]))
    return found[-1]


def doubled(mono: NDArray[np.float32]) -> NDArray[np.float32]:
    """Copies mono `[samples]` into both channels of `[samples, 2]`."""
    return np.stack([mono, mono], axis=1)
