"""Cuts out pauses with Kaldi's energy detector, which removes quiet frames but not noise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfspk.audio.silence import spans_of
from tfspk.audio.waveform import Waveform
from tfspk.config.frontends import KaldiOptions, Vad

_FRAMES_AT_ONCE = 3000
_PCM_SCALE = 2**15


def without_pauses(waveform: Waveform) -> Waveform:
    hop = KaldiOptions(waveform.sample_rate).hop_samples
    return waveform.keeping(hop * spans_of(voiced_frames(waveform)))


def voiced_frames(waveform: Waveform) -> NDArray[np.bool_]:
    """Whether each 25 ms frame, one every 10 ms, is voiced according to Kaldi's `compute-vad`."""
    energies, options = _log_energies(waveform), Vad()
    if not len(energies):
        return np.zeros(0, np.bool_)
    loud = energies > options.energy_threshold + options.energy_mean_scale * energies.mean()
    context = options.frames_context
    window = np.ones(2 * context + 1)
    votes = np.convolve(loud, window)[context : context + len(loud)]
    voters = np.convolve(np.ones(len(loud)), window)[context : context + len(loud)]
    return votes >= voters * options.proportion_threshold


def _log_energies(waveform: Waveform) -> NDArray[np.float32]:
    """Each frame's log energy in its loudest channel, at 16-bit scale and without DC offset."""
    framing = KaldiOptions(waveform.sample_rate)
    size, hop = framing.frame_samples, framing.hop_samples
    energies = np.zeros(framing.frames_in(len(waveform)), np.float32)
    for first in range(0, len(energies), _FRAMES_AT_ONCE):
        samples = waveform.read(first * hop, framing.samples_for(_FRAMES_AT_ONCE))
        frames = sliding_window_view(samples.reshape(len(samples), -1), size, axis=0)[::hop]
        energies[first : first + len(frames)] = frames.var(axis=-1).max(axis=-1) * size
    return np.log(np.maximum(energies * _PCM_SCALE**2, np.finfo(np.float32).eps))
