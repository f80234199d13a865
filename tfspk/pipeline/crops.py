"""Crops of utterances: what the indexed and the streamed source both make, and how one is read."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.audio.waveform import Audio
from tfspk.base.system import usable_cores
from tfspk.config import Params
from tfspk.corpus import Corpus, Origin
from tfspk.corpus.prepared import PCM_SCALE
from tfspk.pipeline.augment import Batch

# tf.data would otherwise rewrite our source with AutoGraph, which only slows the start.
as_written = tf.autograph.experimental.do_not_convert
PARALLEL_BATCHES = min(usable_cores(), 16)


class Crops(NamedTuple):
    """Arrays or tensors. Crops that will be sped up are longer, to fit in `size` afterwards.

    Attributes:
        inputs: `[batch, samples]` or `[batch, frames, width]`, zero past `lengths`.
        rows: The corpus row of each crop.
        speeds: Indices into `Augment.class_speeds`.
    """

    inputs: Any
    lengths: Any
    rows: Any
    speeds: Any
    size: Any

    @classmethod
    def specs(cls, corpus: Corpus, count: int) -> "Crops":
        content = corpus.content
        width = content.channels if isinstance(content, Audio) else content.width
        is_mono = isinstance(content, Audio) and width == 1
        inputs = tf.TensorSpec([count, None] if is_mono else [count, None, width])
        column = tf.TensorSpec([count], tf.int32)
        return cls(inputs, column, column, column, tf.TensorSpec([], tf.int32))


# The later stages: from crops and their random keys to a batch, in TensorFlow operations.
Finish = Callable[[Crops, tf.Tensor], Batch]


class Portion(NamedTuple):
    """The part of each global batch that worker `number` of `workers` reads."""

    number: int = 0
    workers: int = 1

    def places(self, batch_size: int, passes: int) -> NDArray[np.intp]:
        """Each accumulated pass holds the same segments, however many workers share it."""
        return np.arange(batch_size).reshape(passes, self.workers, -1)[:, self.number].ravel()


WHOLE = Portion()


def draws_per_pass(corpus: Corpus, params: Params) -> NDArray[np.float64]:
    """How often each row is drawn, on average, in as many draws as there are rows."""
    weights = corpus.weights.astype(np.float64)
    if params.data.sampling == "duration":
        weights *= corpus.lengths
    elif params.data.sampling == "speakers":
        weights /= np.bincount(corpus.labels)[corpus.labels]
    return weights / weights.mean()


def segment_keys(seed: int | tf.Tensor, step: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """int64 `[count, 2]`: a random seed for each place in the step's global batch."""
    key = tf.stack([tf.convert_to_tensor(seed, tf.int64), tf.cast(step, tf.int64)])
    return tf.random.stateless_uniform([count, 2], key, None, None, dtype=tf.int64)


def pad_to(values: tf.Tensor, size: tf.Tensor, axis: int) -> tf.Tensor:
    paddings: list[list[tf.Tensor | int]] = [[0, 0] for _ in range(values.shape.rank)]
    paddings[axis][1] = size - tf.shape(values)[axis]
    return tf.pad(values, paddings)


def read_crop(corpus: Corpus, row: int, place: float, size: int, least: int) -> NDArray[np.float32]:
    """Up to `size` of an utterance from `place` (0 up to 1), repeated if it is under `least`."""
    spare = max(0, int(corpus.lengths[row]) - size)
    crop = corpus.read(row, int(place * (spare + 1)), size)
    if isinstance(corpus.content, Audio):
        # To 16 bits, as a prepared folder holds it. What a lossy decoder leaves below that is
        # large on a log scale, and a corpus must train alike whether it is prepared or not.
        crop = np.rint(crop * np.float32(PCM_SCALE)) / np.float32(PCM_SCALE)
    return np.resize(crop, (least, *crop.shape[1:])) if len(crop) < least else crop


def decoded_once(corpus: Corpus, megabytes: float, as_16_bits: bool = False) -> Corpus:
    """The same corpus, with as many of its leading rows as fit kept after their first use.

    Seeking and decoding a crop can cost more than training a small network on it.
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
