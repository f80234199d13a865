"""Squeeze-and-excitation (Hu et al., 2018)."""

from typing import Any

import tensorflow as tf

from tfspk.models.layers.base import Layer
from tfspk.models.layers.conv import Dense


class Gate(Layer):
    """Maps a summary `[..., width]` through `hidden` units to `channels` gains from 0 to 1."""

    def __init__(self, hidden: int, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.squeeze = Dense(hidden, name="squeeze")
        self.excite = Dense(channels, name="excite")

    def call(self, summary: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(self.excite(tf.nn.relu(self.squeeze(summary))))
