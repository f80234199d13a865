"""Multi-head self-attention with a learned query for each head."""

from typing import Any

import keras
import tensorflow as tf

from tfspk.base.errors import UserError
from tfspk.config import poolings
from tfspk.models.layers import BatchNorm
from tfspk.models.layers.masking import Lengths, time_softmax
from tfspk.models.layers.products import project
from tfspk.models.poolings.base import Pooling, weighted_statistics
from tfspk.models.poolings.projection import Projection


class SelfAttention(Pooling):
    """Every head's weighted mean, then every head's deviation (Zhu et al., 2018).

    In training it adds a penalty on heads that attend alike to the layer's `losses`.
    """

    def __init__(self, options: poolings.SelfAttention, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.keys = Projection(
            options.key_input, options.key_layers, options.key_activation, name="keys"
        )
        self.values = Projection(
            options.value_input, options.value_layers, options.value_activation, name="values"
        )
        self.scores = Queries(options, name="scores")
        if options.output_activation:
            self.norm = BatchNorm(name="bn", dtype="float32")

    def call(
        self, frames: tf.Tensor, lengths: Lengths = None, taps: Any = None, training: bool = False
    ) -> tf.Tensor:
        keys = self.keys(frames, lengths, taps, training=training)
        values = self.values(frames, lengths, taps, training=training)
        weights = time_softmax(self.scores(keys), lengths)
        if training and self.options.penalty:
            self.add_loss(self.options.penalty * _overlap(weights))
        values = _split(values, self.options.heads if self.options.split_values else 1, "value")
        width = self.options.heads * values.shape[-1]
        statistics = weighted_statistics(values, tf.expand_dims(weights, -1))
        pooled = tf.concat([tf.reshape(each, [-1, width]) for each in statistics], axis=-1)
        if self.options.output_activation:
            return tf.nn.relu(self.norm(pooled, training=training))
        return pooled


class Queries(keras.layers.Layer):
    """Scores keys `[batch, frames, width]` against each head's query: `[batch, frames, heads]`."""

    def __init__(self, options: poolings.SelfAttention, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.options = options

    def build(self, keys_shape: tuple[int, ...]) -> None:
        heads = self.options.heads
        width = _head_width(keys_shape[-1], heads if self.options.split_keys else 1, "key")
        start = keras.initializers.TruncatedNormal(stddev=0.1)
        self.queries = self.add_weight(name="queries", shape=(heads, width), initializer=start)

    def call(self, keys: tf.Tensor) -> tf.Tensor:
        heads, width = self.queries.shape
        if self.options.split_keys:
            scores = tf.reduce_sum(_split(keys, heads, "key") * self.queries, axis=-1)
        else:
            scores = project(keys, tf.transpose(self.queries))
        return scores * width**-0.5 if self.options.scale_scores else scores


def _split(frames: tf.Tensor, heads: int, kind: str) -> tf.Tensor:
    """`[batch, frames, width]` to `[batch, frames, heads, width / heads]`."""
    shape = tf.shape(frames)
    width = _head_width(frames.shape[-1], heads, kind)
    return tf.reshape(frames, [shape[0], shape[1], heads, width])


def _head_width(width: int, heads: int, kind: str) -> int:
    if width % heads:
        raise UserError(
            f"pooling.heads is {heads}, which does not divide the width of the {kind}s ({width}). "
            f"Change it, or set pooling.split_{kind}s to false."
        )
    return width // heads


def _overlap(weights: tf.Tensor) -> tf.Tensor:
    """The batch's mean of |A A' - I|^2, where A is a segment's `[heads, frames]` weights."""
    products = tf.matmul(weights, weights, transpose_a=True)
    return tf.reduce_mean(tf.reduce_sum(tf.square(products - tf.eye(weights.shape[-1])), [1, 2]))
