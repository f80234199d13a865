"""What every pooling takes and returns."""

from typing import Any

import tensorflow as tf

from tfspk.config.poolings import VARIANCE_FLOOR
from tfspk.models.layers import Layer, context
from tfspk.models.layers.masking import Lengths


class Pooling(Layer):
    """Maps `[batch, frames, channels]` to `[batch, size]`, leaving out padding.

    It computes in float32 under any precision, and so do the sub-layers made in `__init__` or
    `build` with `dtype="float32"`. `taps` are the encoder's inner layers, by name.
    """

    def __init__(self, options: Any, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.options = options

    def call(
        self,
        frames: tf.Tensor,
        lengths: Lengths = None,
        taps: dict[str, tf.Tensor] | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        raise NotImplementedError


def deviation(variance: tf.Tensor, floor: float = VARIANCE_FLOOR) -> tf.Tensor:
    return tf.sqrt(tf.maximum(variance, floor))


def weighted_statistics(
    frames: tf.Tensor, weights: tf.Tensor, floor: float = VARIANCE_FLOOR
) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and standard deviation over axis 1. `weights` need not sum to 1."""
    total, weighted = tf.reduce_sum(weights, axis=1), weights * frames
    mean = tf.reduce_sum(weighted, axis=1) / total
    if context.current().compiled:  # Fewer passes over memory, and exact enough for training.
        variance = tf.reduce_sum(weighted * frames, axis=1) / total - tf.square(mean)
    else:
        variance = tf.reduce_sum(weights * tf.square(frames - mean[:, tf.newaxis]), axis=1) / total
    return mean, deviation(variance, floor)
