"""GhostVLAD: residuals to learned centres, with ghost centres that absorb unwanted frames."""

from typing import Any

import keras
import tensorflow as tf

from tfspk.config import poolings
from tfspk.models.layers import Dense
from tfspk.models.layers.masking import Lengths, fill_padding
from tfspk.models.poolings.base import Pooling
from tfspk.models.poolings.projection import Projection


class GhostVlad(Pooling):
    """Gives `[batch, centers * width]`, where width is the values' (Xie et al., 2019)."""

    def __init__(self, options: poolings.GhostVlad, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.keys = Projection(options.key_input, options.key_layers, "bn_relu", name="keys")
        self.values = Projection(
            options.value_input, options.value_layers, "bn_relu", name="values"
        )
        self.scores = Dense(options.centers + options.ghosts, name="scores", dtype="float32")
        self.residuals = Residuals(options.centers, name="residuals")

    def call(
        self, frames: tf.Tensor, lengths: Lengths = None, taps: Any = None, training: bool = False
    ) -> tf.Tensor:
        keys = self.keys(frames, lengths, taps, training=training)
        values = self.values(frames, lengths, taps, training=training)
        shares = tf.nn.softmax(self.scores(keys))[:, :, : self.options.centers]
        residuals = self.residuals(values, fill_padding(shares, lengths))
        width = self.options.centers * values.shape[-1]
        pooled = tf.reshape(tf.math.l2_normalize(residuals, axis=-1), [-1, width])
        return tf.math.l2_normalize(pooled, axis=-1) if self.options.final_norm else pooled


class Residuals(keras.layers.Layer):
    """Sums each frame's offset from each centre by its share: `[batch, centers, width]`."""

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.count = count

    def build(self, values_shape: tuple[int, ...]) -> None:
        self.centers = self.add_weight(name="centers", shape=(self.count, values_shape[-1]))

    def call(self, values: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
        totals = tf.expand_dims(tf.reduce_sum(shares, axis=1), -1)
        return tf.matmul(shares, values, transpose_a=True) - totals * self.centers
