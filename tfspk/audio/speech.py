"""Finds speech, with a network small enough to ship in the package and run in NumPy.

It listens below 4 kHz and ignores the level, so it suits every model's rate, telephone lines and
quiet recordings. tools/train_detector.py makes its weights, and credits the data behind them.
"""

from functools import cache
from importlib.resources import files

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfspk.audio import convert
from tfspk.audio.silence import spans_of
from tfspk.audio.waveform import Waveform

RATE, FRAME_SECONDS, BANDS = 8000, 0.02, 48
DILATIONS = (1, 2, 4, 8, 16, 1)
WEIGHTS = "detector.npz"

_HOP, _WINDOW = round(RATE * FRAME_SECONDS), 320
_LEVEL_REACH = 75  # Frames each way, within which the loudest sets the level.
_MARGIN = _LEVEL_REACH + sum(DILATIONS) + 2
_FRAMES_AT_ONCE = 1500
_STILL_LIKELY = 0.4
_SHORTEST_PAUSE, _SHORTEST_BURST = 10, 5  # Frames.
_PLAUSIBLE, _AVERAGED, _SHORTEST_TALK = 0.3, 100, 150  # A probability, and frames.


def speech_spans(
    waveform: Waveform, sure: float = 0.9, chances: NDArray[np.float32] | None = None
) -> NDArray[np.int64]:
    """`[spans, 2]`: where speech starts and stops, in samples of the waveform.

    Args:
        sure: The probability that a stretch must reach somewhere.
        chances: The waveform's `speech_probabilities`, if they are at hand.
    """
    chances = speech_probabilities(waveform) if chances is None else chances
    speaking = np.zeros(len(chances), np.bool_)
    for start, stop in spans_of(chances > _STILL_LIKELY):
        speaking[start:stop] = chances[start:stop].max() > sure
    for start, stop in spans_of(~speaking):
        speaking[start:stop] = start > 0 and stop < len(chances) and stop - start < _SHORTEST_PAUSE
    spans = spans_of(speaking)
    return _in_samples(spans[spans[:, 1] - spans[:, 0] >= _SHORTEST_BURST], waveform)


def faint_speech_spans(
    waveform: Waveform, sure: float, chances: NDArray[np.float32]
) -> NDArray[np.int64]:
    """Distant or noisy talk, of which `speech_spans` finds only the loud syllables.

    These are the stretches of 3 s or more over which speech stays plausible on average, and reaches
    the probability `sure` somewhere. Other sounds deceive the detector only for a moment.
    """
    spans = np.zeros((0, 2), np.int64)
    if len(chances) >= _SHORTEST_TALK:
        spans = spans_of(np.convolve(chances, np.ones(_AVERAGED) / _AVERAGED, "same") > _PLAUSIBLE)
    is_talk = [
        stop - start >= _SHORTEST_TALK and chances[start:stop].max() > sure for start, stop in spans
    ]
    return _in_samples(spans[np.array(is_talk, bool)], waveform)


def _in_samples(frames: NDArray[np.int64], waveform: Waveform) -> NDArray[np.int64]:
    samples = np.rint(frames * FRAME_SECONDS * waveform.sample_rate).astype(np.int64)
    return np.minimum(samples, len(waveform))


def speech_probabilities(waveform: Waveform) -> NDArray[np.float32]:
    """One for every `FRAME_SECONDS` of the waveform."""
    rate = waveform.sample_rate
    per_frame = rate * FRAME_SECONDS
    chances = np.zeros(int(len(waveform) / per_frame), np.float32)
    for first in range(0, len(chances), _FRAMES_AT_ONCE):
        before = min(first, _MARGIN)
        count = round((before + _FRAMES_AT_ONCE + _MARGIN) * per_frame)
        samples = convert(waveform.read(round((first - before) * per_frame), count), rate, RATE)
        found = _network(features_of(samples))[before:][
            : min(_FRAMES_AT_ONCE, len(chances) - first)
        ]
        chances[first : first + len(found)] = found
    return chances


def features_of(samples: NDArray[np.floating]) -> NDArray[np.float32]:
    """`[frames, BANDS]` from -1 to 1: the 60 dB below the loudest sound nearby. Takes `RATE` Hz."""
    padded = np.pad(samples - samples.mean(), ((_WINDOW - _HOP) // 2, _WINDOW))
    frames = sliding_window_view(padded, _WINDOW)[::_HOP][: max(1, len(samples) // _HOP)]
    spectra = np.fft.rfft(frames * np.hanning(_WINDOW).astype(np.float32))
    powers = (spectra.real**2 + spectra.imag**2).astype(np.float32) @ _bands() + np.float32(1e-20)
    loudest = np.pad(powers.max(axis=1), _LEVEL_REACH, "edge")
    level = sliding_window_view(loudest, 2 * _LEVEL_REACH + 1).max(axis=1, keepdims=True)
    return np.log10(powers / level + np.float32(1e-6)) / 3 + 1


def _network(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """Dilated convolutions of three taps, all but the first with a shortcut."""
    weights, values = _weights(), features
    for layer, gap in enumerate(DILATIONS):
        padded = np.pad(values, ((gap, gap), (0, 0)))
        taps = enumerate(weights[f"kernel{layer}"])
        mixed = sum(padded[tap * gap :][: len(values)] @ kernel for tap, kernel in taps)
        mixed = np.maximum(mixed + weights[f"bias{layer}"], 0)
        values = values + mixed if layer else mixed
    return (1 + np.tanh((values @ weights["kernel"] + weights["bias"])[:, 0] / 2)) / 2


@cache
def _weights() -> dict[str, NDArray[np.float32]]:
    with files(__package__).joinpath(WEIGHTS).open("rb") as file, np.load(file) as stored:
        return {name: stored[name].astype(np.float32) for name in stored}


@cache
def _bands() -> NDArray[np.float32]:
    """`[bins, BANDS]`: mel triangles, narrow enough at the bottom to tell harmonics apart."""
    mels = np.log1p(np.fft.rfftfreq(_WINDOW, 1 / RATE) / 700)
    centres, step = np.linspace(np.log1p(90 / 700), np.log1p(3600 / 700), BANDS, retstep=True)
    return np.maximum(0, 1 - np.abs(mels[:, np.newaxis] - centres) / step).astype(np.float32)
