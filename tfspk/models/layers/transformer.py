"""A Transformer encoder layer (Vaswani et al., 2017) and its parts."""

import math
from typing import Any

import keras
import tensorflow as tf

from tfspk.models.layers.base import Layer
from tfspk.models.layers.conv import Dense
from tfspk.models.layers.conv2d import reshape_frames
from tfspk.models.layers.masking import Lengths


def gelu(values: tf.Tensor) -> tf.Tensor:
    """GELU's tanh form, which needs no error function and so converts to every export format."""
    slope = 2 * math.sqrt(2 / math.pi)
    return values * tf.sigmoid(values * (slope + slope * 0.044715 * tf.square(values)))


class LayerNorm(keras.layers.Layer):
    """Normalises each vector along the last axis, in float32, with plain operations only."""

    def __init__(self, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, inputs_shape: tuple[int | None, ...]) -> None:
        self.gamma, self.beta = (
            self.add_weight(name=name, shape=inputs_shape[-1:], initializer=start, autocast=False)
            for name, start in [("gamma", "ones"), ("beta", "zeros")]
        )

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        values = tf.cast(inputs, tf.float32)
        values -= tf.reduce_mean(values, axis=-1, keepdims=True)
        variance = tf.reduce_mean(tf.square(values), axis=-1, keepdims=True)
        values *= tf.math.rsqrt(variance + self.epsilon)
        return tf.cast(values * self.gamma + self.beta, inputs.dtype)


class SelfAttention(Layer):
    """Multi-head attention of `[batch, frames, width]` to its own real frames."""

    def __init__(self, width: int, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.heads = width, heads
        self.projections = [Dense(width, name=name) for name in ("query", "key", "value")]
        self.merge = Dense(width, name="merge")

    def call(self, frames: tf.Tensor, lengths: Lengths = None) -> tf.Tensor:
        size = self.width // self.heads
        query, key, value = (
            tf.transpose(reshape_frames(project(frames), self.heads, size), [0, 2, 1, 3])
            for project in self.projections
        )
        scores = tf.cast(tf.matmul(query * size**-0.5, key, transpose_b=True), tf.float32)
        if lengths is not None:
            real = tf.range(tf.shape(frames)[1]) < tf.reshape(lengths, [-1, 1, 1, 1])
            scores = tf.where(real, scores, -1e30)
        mixed = tf.cast(tf.nn.softmax(scores), value.dtype) @ value
        return self.merge(reshape_frames(tf.transpose(mixed, [0, 2, 1, 3]), self.width))


class TransformerLayer(Layer):
    """Attention, then two dense layers of the same width; each is added, then normalised."""

    def __init__(self, width: int, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.attention = SelfAttention(width, heads, name="attention")
        self.attention_norm = LayerNorm(name="attention_norm")
        self.hidden = Dense(width, name="hidden")
        self.linear = Dense(width, name="linear")
        self.norm = LayerNorm(name="norm")

    def call(self, frames: tf.Tensor, lengths: Lengths = None) -> tf.Tensor:
        frames = self.attention_norm(frames + self.attention(frames, lengths))
        return self.norm(frames + self.linear(gelu(self.hidden(frames))))
