"""Randomness that depends only on the seed, the step and a segment's place in the batch."""

import zlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfspk.models.layers import context
from tfspk.models.layers.base import Layer


def random_like(inputs: tf.Tensor, draw: Callable[..., tf.Tensor], stream: str) -> tf.Tensor:
    """float32 values in the shape of `inputs`, each row drawn from its segment's own key.

    `draw` is a `tf.random.stateless_*` function. Different `stream` names give unrelated values.
    """
    keys = context.current().keys
    if keys is None:
        raise ValueError(f"{stream} needs context.using(keys=...) in training.")
    keys = tf.bitwise.bitwise_xor(keys, tf.constant([0, zlib.crc32(stream.encode())], tf.int64))
    shape = tf.shape(inputs)[1:]
    # Philox is named because XLA would otherwise choose another generator.
    values = tf.map_fn(
        lambda key: draw(shape, key, alg="philox"), keys, fn_output_signature="float32"
    )
    return tf.ensure_shape(values, inputs.shape)


class Dropout(Layer):
    """Dropout with no state: Keras's own keeps a seed that checkpoints do not restore."""

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = rate

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training or not self.rate:
            return inputs
        kept = random_like(inputs, uniform, self.path) >= self.rate
        return inputs * (tf.cast(kept, inputs.dtype) / (1 - self.rate))


def uniform(shape: tf.Tensor, key: tf.Tensor, alg: str) -> tf.Tensor:
    """From whole numbers, since XLA makes other floats from the same random bits."""
    bits = tf.random.stateless_uniform(shape, key, None, None, tf.int32, alg=alg)
    return tf.cast(bits, tf.float32) / 2**32 + 0.5
