"""What the two sources of crops, the indexed and the streamed, have in common."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.config import Params
from tfspk.corpus import Audio, Corpus
from tfspk.pipeline.augment import Batch, SoundOp
from tfspk.pipeline.crops import Crops
from tfspk.pipeline.sounds import Sounds

# The later stages: from crops and their random keys to a batch, in TensorFlow operations.
Finish = Callable[[Crops, tf.Tensor], Batch]
# tf.data would otherwise rewrite our source with AutoGraph, which only slows the start.
as_written = tf.autograph.experimental.do_not_convert
PARALLEL_BATCHES = min(os.cpu_count() or 1, 16)


class Part(NamedTuple):
    """The part of each global batch that worker `number` of `workers` reads."""

    number: int = 0
    workers: int = 1

    def places(self, batch_size: int, passes: int) -> NDArray[np.intp]:
        """Each accumulated pass holds the same segments, however many workers share it."""
        return np.arange(batch_size).reshape(passes, self.workers, -1)[:, self.number].ravel()


WHOLE = Part()


class Source:
    def __init__(self, corpus: Corpus, params: Params) -> None:
        self.corpus, self.params = corpus, params

    def dataset(self, first_step: int, part: Part, finish: Finish) -> tf.data.Dataset:
        """Endless batches."""
        raise NotImplementedError

    def as_operation(self, kind: str, sounds: Sounds) -> SoundOp:
        raise NotImplementedError

    def cause_of(self, error: tf.errors.OpError) -> Exception:
        """What to tell the user when the dataset has failed."""
        raise NotImplementedError

    def crop_specs(self, size: int) -> Crops:
        content, tags = self.corpus.content, self.corpus.tags
        width = content.channels if isinstance(content, Audio) else content.width
        is_mono = isinstance(content, Audio) and width == 1
        column = tf.TensorSpec([size], tf.int32)
        return Crops(
            inputs=tf.TensorSpec([size, None] if is_mono else [size, None, width]),
            lengths=column,
            labels=column if tags is None else tf.TensorSpec([size, tags.shape[1]]),
            speeds=column,
            size=tf.TensorSpec([], tf.int32),
        )


def segment_keys(seed: int | tf.Tensor, step: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """int64 `[count, 2]`: a random seed for each place in the step's global batch."""
    key = tf.stack([tf.convert_to_tensor(seed, tf.int64), tf.cast(step, tf.int64)])
    return tf.random.stateless_uniform([count, 2], key, None, None, dtype=tf.int64)


def pad_to(values: tf.Tensor, size: tf.Tensor, axis: int) -> tf.Tensor:
    paddings: list[list[tf.Tensor | int]] = [[0, 0] for _ in range(values.shape.rank)]
    paddings[axis][1] = size - tf.shape(values)[axis]
    return tf.pad(values, paddings)
