"""Resamples a corpus as it is read: to another rate, or to another speed for augmentation."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.resampling import resample_part, resampled_length
from tfspk.audio.waveform import Audio
from tfspk.corpus.assemble import FunctionReader
from tfspk.corpus.table import Corpus


def at_speed(corpus: Corpus, speed: float, sample_rate: int | None = None) -> Corpus:
    """The corpus played at `speed` and resampled to `sample_rate` Hz. Only mono audio changes."""
    if not isinstance(content := corpus.content, Audio) or content.channels > 1:
        return corpus
    played, rate = round(content.sample_rate * speed), sample_rate or content.sample_rate
    if played == rate == content.sample_rate:
        return corpus

    def read(item: int, start: int, count: int) -> NDArray[np.float32]:
        def fetch(first: int, stop: int) -> NDArray[np.float32]:
            return corpus.read(item, first, stop - first)

        samples = resample_part(fetch, played, rate, start, count)
        return np.pad(samples, (0, count - len(samples)))  # In case it is under one sample long.

    lengths = [max(1, resampled_length(length, played, rate)) for length in corpus.lengths.tolist()]
    return replace(
        corpus,
        content=Audio(rate),
        lengths=np.array(lengths, np.int64),
        items=np.arange(len(corpus)),
        reader=FunctionReader(read, corpus.origin),
    )
