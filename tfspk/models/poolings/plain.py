"""The poolings that have no weights."""

from typing import Any

import tensorflow as tf

from tfspk.models.layers.masking import Lengths, time_mean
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
    """Each channel's mean, then each channel's (biased) standard deviation."""

    def call(
        self, frames: tf.Tensor, lengths: Lengths = None, taps: Any = None, training: bool = False
    ) -> tf.Tensor:
        return statistics(frames, lengths)


def statistics(frames: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    """`[batch, frames, channels]` to `[batch, 2 * channels]`."""
    mean = time_mean(frames, lengths)
    variance = time_mean(tf.square(frames - tf.stop_gradient(mean)), lengths)
    return tf.concat([mean, deviation(variance)], axis=-1)[:, 0]
