"""Keeps utterances in memory once decoded. Seeking and decoding a crop can cost more than
training a small network on it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfspk.corpus import Audio, Corpus, Origin
from tfspk.corpus.prepared import PCM_SCALE


def decoded_once(corpus: Corpus, megabytes: float, as_16_bits: bool = False) -> Corpus:
    """The same corpus, with as many of its leading rows as fit kept after their first use.

    The index alone decides which rows those are, so a resumed run reads the same values.
    """
    content = corpus.content
    compact = as_16_bits and isinstance(content, Audio)
    width = content.channels if isinstance(content, Audio) else content.width
    sizes = corpus.lengths * width * (2 if compact else 4)
    rows = int(np.searchsorted(np.cumsum(sizes), megabytes * 1e6, side="right"))
    if not rows:
        return corpus
    return replace(corpus, reader=_Keeper(corpus, rows, compact), items=np.arange(len(corpus)))


class _Keeper:
    def __init__(self, corpus: Corpus, rows: int, compact: bool) -> None:
        self._corpus, self._rows, self._compact = corpus, rows, compact
        self._kept: dict[int, NDArray] = {}

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        if item >= self._rows:
            return self._corpus.read(item, start, count)
        if item not in self._kept:
            whole = self._corpus.read(item)
            self._kept[item] = _as_16_bits(whole) if self._compact else whole
        part = self._kept[item][start : start + count]
        return part / np.float32(PCM_SCALE) if part.dtype == np.int16 else part

    def origin(self, item: int) -> Origin:
        return self._corpus.origin(item)


def _as_16_bits(samples: NDArray[np.float32]) -> NDArray:
    """A clip that overshoots full scale stays as it is."""
    levels = np.rint(samples * np.float32(PCM_SCALE))
    fits = levels.min() >= -(2**15) and levels.max() < 2**15
    return levels.astype(np.int16) if fits else samples
