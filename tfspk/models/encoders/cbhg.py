"""CBHG, voice-vector's encoder: a convolution bank, highways and a GRU (Wang et al., 2017)."""

from typing import Any

import keras
import tensorflow as tf

from tfspk.config import encoders
from tfspk.config.registry import register
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.layers import BatchNorm, Conv1D, Dense, Layer
from tfspk.models.layers.masking import Lengths, fill_padding, time_mean
from tfspk.models.layers.norm import LayerNorm
from tfspk.models.layers.recurrent import Gru


@register("cbhg", encoders.Cbhg)
class CbhgEncoder(Encoder):
    """Gives the GRU's output at every frame."""

    def __init__(self, options: encoders.Cbhg, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.prenet = Dense(options.units, name="prenet")
        self.bank = [
            _BankUnit(options, width, name=f"bank{width}") for width in range(1, options.banks + 1)
        ]
        self.narrow = _BankUnit(options, 3, name="projection1")
        self.project = Conv1D(options.units, 3, use_bias=False, name="projection2")
        self.highways = [
            _Highway(options.units, name=f"highway{i + 1}") for i in range(options.highways)
        ]
        self.gru = Gru(options.units, name="gru")

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        frames = tf.nn.relu(self.prenet(features))
        banked = tf.concat([unit(frames, lengths, training=training) for unit in self.bank], -1)
        narrowed = self.narrow(_max_with_next(banked, lengths), lengths, training=training)
        frames += self.project(narrowed, lengths)
        for highway in self.highways:
            frames = highway(frames)
        # The GRU runs forward, so padding never reaches a real frame.
        return Encoded(self.gru(frames), lengths, {})


def _max_with_next(frames: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    """Max pooling of width 2 and stride 1. No value is negative, so zeros can stand for padding."""
    following = tf.pad(fill_padding(frames, lengths)[:, 1:], [[0, 0], [0, 1], [0, 0]])
    return tf.maximum(frames, following)


class _BankUnit(Layer):
    """Convolution, normalisation and ReLU."""

    def __init__(self, options: encoders.Cbhg, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conv = Conv1D(options.units, width, use_bias=False, name="conv")
        self.norm: keras.layers.Layer | None = None
        if options.norm == "batch":
            self.norm = BatchNorm(epsilon=1e-3, name="bn")
        elif options.norm != "none":
            self.norm = _ClipNorm(over_time=options.norm == "instance", name="norm")

    def call(self, frames: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        frames = self.conv(frames, lengths)
        if self.norm is not None:
            frames = self.norm(frames, lengths, training=training)
        return tf.nn.relu(frames)


class _ClipNorm(LayerNorm):
    """Instance normalisation (each channel over time) or layer normalisation (each frame)."""

    def __init__(self, over_time: bool, **kwargs: Any) -> None:
        super().__init__(epsilon=1e-8, **kwargs)
        self.over_time = over_time

    def call(self, frames: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        values = tf.cast(frames, tf.float32)
        centred = values - self._mean(values, lengths)
        scale = tf.math.rsqrt(self._mean(tf.square(centred), lengths) + self.epsilon)
        return tf.cast(centred * (scale * self.gamma) + self.beta, frames.dtype)

    def _mean(self, values: tf.Tensor, lengths: Lengths) -> tf.Tensor:
        if self.over_time:
            return time_mean(values, lengths)
        return tf.reduce_mean(values, axis=-1, keepdims=True)


class _Highway(Layer):
    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.transform, self.gate = Dense(units, name="transform"), Dense(units, name="gate")

    def call(self, frames: tf.Tensor) -> tf.Tensor:
        share = tf.sigmoid(self.gate(frames) - 1)  # At first most of the input passes unchanged.
        return frames + share * (tf.nn.relu(self.transform(frames)) - frames)
