"""ResNet's basic block (He et al., 2016), on maps `[batch, frames, bins, channels]`."""

from typing import Any

import keras
import tensorflow as tf

from tfspk.config.encoders import Activation
from tfspk.models.layers.base import Layer
from tfspk.models.layers.conv2d import Conv2D
from tfspk.models.layers.masking import Lengths
from tfspk.models.layers.norm import BatchNorm


class NormedConv2D(Layer):
    """A convolution without bias, normalisation, then an optional activation."""

    def __init__(
        self,
        filters: int,
        size: int = 3,
        strides: tuple[int, int] = (1, 1),
        activation: Activation | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conv = Conv2D(filters, (size, size), strides=strides, use_bias=False, name="conv")
        self.norm = BatchNorm(name="bn")
        self.activation = _activation_layer(activation) if activation else None

    def call(self, maps: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        maps = self.conv(maps, lengths)
        maps = self.norm(maps, self.conv.output_lengths(lengths), training=training)
        return maps if self.activation is None else self.activation(maps)


class BasicBlock(Layer):
    """Two 3x3 convolutions added to the input, which passes a 1x1 convolution if `project`.

    Returns the maps and their lengths.
    """

    def __init__(
        self,
        filters: int,
        strides: tuple[int, int] = (1, 1),
        project: bool = False,
        activation: Activation = "relu",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.first = NormedConv2D(filters, 3, strides, activation, name="first")
        self.second = NormedConv2D(filters, name="second")
        self.shortcut = NormedConv2D(filters, 1, strides, name="shortcut") if project else None
        self.activation = _activation_layer(activation)

    def call(
        self, maps: tf.Tensor, lengths: Lengths = None, training: bool = False
    ) -> tuple[tf.Tensor, Lengths]:
        new_lengths = self.first.conv.output_lengths(lengths)
        branch = self.first(maps, lengths, training=training)
        branch = self.second(branch, new_lengths, training=training)
        if self.shortcut is not None:
            maps = self.shortcut(maps, lengths, training=training)
        return self.activation(maps + branch), new_lengths


def _activation_layer(kind: Activation) -> keras.layers.Layer:
    if kind == "prelu":
        start = keras.initializers.Constant(0.01)
        return keras.layers.PReLU(start, shared_axes=[1, 2], name="activation")
    return keras.layers.Activation(kind, name="activation")
