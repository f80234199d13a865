"""Reading one utterance in full, judging it, and turning it into the bytes that are stored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.corpus.prepared import PCM_SCALE
from tfspk.corpus.rejects import BadUtterance, Reason
from tfspk.corpus.table import Audio, Corpus, Features

# Lossy decoders and resampling overshoot full scale a little, and that is clipped. Anything
# louder was saved on another scale, which clipping would turn into a square wave.
LOUDEST_CLIPPED_PEAK = 2.0
_DITHER_STEPS = 2


@dataclass(frozen=True)
class Extractor:
    """Computes the features to store in place of audio."""

    content: Features
    frames_in: Callable[[int], int]
    compute: Callable[[NDArray[np.float32]], NDArray[np.float32]]  # [samples] -> [frames, width]


@dataclass(frozen=True)
class Checked:
    values: NDArray[np.int16] | NDArray[np.float32]  # [samples] or [frames, width], little-endian.
    peak: float = 0.0  # Of stored audio, before it was fitted into 16 bits.


@dataclass(frozen=True)
class Fault:
    reason: Reason
    detail: str


def check_utterance(corpus: Corpus, row: int, extractor: Extractor | None) -> Checked | Fault:
    try:
        values = corpus.read(row)
    except BadUtterance as error:
        return Fault(error.reason, error.detail)
    if broken := np.count_nonzero(~np.isfinite(values)):
        return Fault("not finite", f"{broken:,} of {values.size:,} values are NaN or infinite")
    if not isinstance(corpus.content, Audio):
        if len(values) > 1 and not np.ptp(values, axis=0).any():
            return Fault("silent", f"all {len(values):,} frames are the same")
        return Checked(values.astype("<f4"))

    lowest, highest = float(values.min()), float(values.max())
    if (highest - lowest) * PCM_SCALE <= _DITHER_STEPS:
        return Fault("silent", f"every sample lies between {lowest:.2g} and {highest:.2g}")
    if extractor is None:
        return _as_pcm(values, max(-lowest, highest))
    if extractor.frames_in(len(values)) < 1:
        return Fault("empty", f"{len(values):,} samples are too few for one frame")
    features = extractor.compute(values)
    if not np.isfinite(features).all():
        return Fault("not finite", "the front end gave NaN or infinite values")
    return Checked(features.astype("<f4"))


def _as_pcm(waveform: NDArray[np.float32], peak: float) -> Checked:
    scale = PCM_SCALE / peak if peak > LOUDEST_CLIPPED_PEAK else PCM_SCALE
    steps = np.rint(waveform * np.float32(scale))
    return Checked(steps.clip(-PCM_SCALE, PCM_SCALE - 1, out=steps).astype("<i2"), peak)
