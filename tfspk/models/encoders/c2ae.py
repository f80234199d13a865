"""The encoding half of the conditioned auto-encoder (Kapka, 2020)."""

from typing import Any

import tensorflow as tf

from tfspk.config import encoders
from tfspk.config.registry import register
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.layers import Layer
from tfspk.models.layers.masking import Lengths
from tfspk.models.layers.stages import dense_unit


class DenseBlocks(Layer):
    """Dense, normalisation and ReLU for each of `widths`, on `[batch, windows, values]`."""

    def __init__(self, widths: tuple[int, ...], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stack = [
            dense_unit(f"layer{number}", width, dtype=kwargs.get("dtype"))
            for number, width in enumerate(widths, start=1)
        ]

    def call(self, values: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        for layer in self.stack:
            values = layer(values, lengths, training=training)
        return values


@register("c2ae", encoders.C2ae)
class C2aeEncoder(Encoder):
    """Gives a code for each window of frames. The tap `windows` holds the windows, flattened."""

    def __init__(self, options: encoders.C2ae, **kwargs: Any) -> None:
        super().__init__(options, autocast=False, **kwargs)
        self.window, self.hop = options.window, options.hop
        self.blocks = DenseBlocks(options.widths, name="blocks")

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        starts = tf.range(0, tf.shape(features)[1] - self.window + 1, self.hop)
        windows = tf.gather(features, starts[:, tf.newaxis] + tf.range(self.window), axis=1)
        size = self.window * features.shape[-1]
        windows = tf.reshape(windows, [tf.shape(features)[0], tf.size(starts), size])
        counts = None if lengths is None else (lengths - self.window) // self.hop + 1
        codes = self.blocks(windows, counts, training=training)
        return Encoded(codes, counts, {"windows": windows})
