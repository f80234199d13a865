"""Finds digital silence: padding, dropouts, gated pauses, and what codecs make of them.

No microphone records such silence. Its frames lie at the floor of the log-mel features, where they
outweigh the voice and make any two speakers score alike.
"""

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.waveform import Audio, Waveform

_PCM_STEP = 2.0**-15  # The smallest change in 16-bit audio.
_DITHER = 2.5 * _PCM_STEP
_CODEC_HUM = 48 * _PCM_STEP  # The largest swing of a telephone codec that is given zeros.
# Relative to the loudest sound, so that the pauses of a quiet recording are not taken for silence.
_FLAT_LEVEL, _DITHER_LEVEL = 10 ** (-86 / 20), 10 ** (-68 / 20)
_CODEC_FRAME = 0.02  # Seconds. An idle codec repeats itself every frame.

# How far a decision looks, in seconds. Blocks of a long recording must overlap by this much.
REACH = 0.1


def is_silent(samples: NDArray[np.floating], sample_rate: int) -> bool:
    """Whether `[samples]` or `[samples, channels]` hold only a constant, or a codec's idle hum."""
    frame = max(1, round(_CODEC_FRAME * sample_rate))
    count = len(samples) // frame
    if count < 8:
        return not len(samples) or bool(np.ptp(samples, axis=0).max() <= _DITHER)
    # A resampler rings where a constant starts and stops, and a codec takes a frame to settle.
    inner = samples[2 * frame : (count - 2) * frame].reshape(count - 4, frame, -1)
    swings = np.ptp(inner, axis=1).max(axis=1)
    loudest = swings.max()
    return bool(loudest <= _DITHER or loudest <= min(_CODEC_HUM, 2.5 * np.median(swings)))


def silent_spans(samples: NDArray[np.floating], sample_rate: int) -> NDArray[np.int64]:
    """`[spans, 2]`: where each silence in all channels starts and stops. They may overlap."""
    if is_silent(samples, sample_rate):
        return np.array([[0, len(samples)]])
    peak = float(np.ptp(samples, axis=0).max()) / 2

    def change(lag: int) -> NDArray[np.floating]:
        moved = np.abs(samples[lag:] - samples[:-lag])
        return moved if moved.ndim == 1 else np.maximum.reduce(list(moved.T))

    def lasting(is_flat: NDArray[np.bool_], seconds: float, lag: int = 1) -> NDArray[np.int64]:
        spans = spans_of(is_flat) + np.array([0, lag])
        return spans[spans[:, 1] - spans[:, 0] >= seconds * sample_rate]

    steps, frame = change(1), max(1, round(_CODEC_FRAME * sample_rate))
    repeats = (change(frame) <= _FLAT_LEVEL * peak) & (steps[frame - 1 :] <= _CODEC_HUM / 2)
    return np.concatenate(
        [
            lasting(steps <= _FLAT_LEVEL * peak, 0.01),
            lasting(steps <= min(_DITHER, _DITHER_LEVEL * peak), 0.06),
            lasting(repeats, 2 * _CODEC_FRAME, frame),
        ]
    )


def spans_of(chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    """`[spans, 2]`: the start and stop of each run of True."""
    return np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)


def without_silence(waveform: Waveform) -> Waveform:
    """The clip without its digital silence, which in stored features is a frame that repeats."""
    content, size, silent = waveform.content, waveform.block_size, []
    overlap = round(REACH * content.sample_rate) if isinstance(content, Audio) else 1
    for start in range(0, max(1, len(waveform) - overlap), size):
        values = waveform.read(start, size + overlap)
        if isinstance(content, Audio):
            silent.append(start + silent_spans(values, content.sample_rate))
        else:
            repeats = (values[1:] == values[:-1]).all(axis=1)
            silent.append(start + spans_of(repeats) + np.array([0, 1]))
    cuts = np.concatenate(silent)
    cuts = cuts[np.argsort(cuts[:, 0])]
    starts = np.concatenate([[0], np.maximum.accumulate(cuts[:, 1])])
    between = np.column_stack([starts, np.append(cuts[:, 0], len(waveform))])
    return waveform.keeping(between[between[:, 0] < between[:, 1]])
