"""The poolings that have no weights."""

from typing import Any

import tensorflow as tf

from tfspk.config.poolings import VARIANCE_FLOOR
from tfspk.models.layers.masking import Lengths, lengths_or_full, time_mean
from tfspk.models.poolings.base import Pooling, deviation


class Mean(Pooling):
    def call(
        self, frames: tf.Tensor, lengths: Lengths = None, taps: Any = None, training: bool = False
    ) -> tf.Tensor:
        return time_mean(frames, lengths)[:, 0]


class LastFrame(Pooling):
    def call(
        self, frames: tf.Tensor, lengths: Lengths = None, taps: Any = None, training: bool = False
    ) -> tf.Tensor:
        return frames[:, -1] if lengths is None else tf.gather(frames, lengths - 1, batch_dims=1)


class Statistics(Pooling):
    """Each channel's mean, then each channel's standard deviation."""

    def call(
        self, frames: tf.Tensor, lengths: Lengths = None, taps: Any = None, training: bool = False
    ) -> tf.Tensor:
        return statistics(frames, lengths, unbiased=self.options.unbiased)


def statistics(
    frames: tf.Tensor, lengths: Lengths, floor: float = VARIANCE_FLOOR, unbiased: bool = False
) -> tf.Tensor:
    """`[batch, frames, channels]` to `[batch, 2 * channels]`."""
    mean = time_mean(frames, lengths)
    variance = time_mean(tf.square(frames - tf.stop_gradient(mean)), lengths)
    if unbiased:
        counts = tf.reshape(tf.cast(lengths_or_full(frames, lengths), tf.float32), [-1, 1, 1])
        variance *= counts / tf.maximum(counts - 1, 1)
    return tf.concat([mean, deviation(variance, floor)], axis=-1)[:, 0]
