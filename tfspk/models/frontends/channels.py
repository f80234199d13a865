"""Features of several channels side by side, and their standardisation."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfspk.models.frontends.framing import Frontend
from tfspk.models.layers import Layer
from tfspk.models.layers.masking import Lengths, fill_padding, lengths_or_full


class PerChannel(Layer):
    """Maps `[batch, samples, channels]` to `[batch, frames, signals * width]`.

    With `difference`, left minus right is a third signal.
    """

    def __init__(self, frontend: Frontend, difference: bool, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.frontend, self.difference = frontend, difference

    def call(
        self, waveforms: tf.Tensor, lengths: Lengths = None, training: bool = False
    ) -> tuple[tf.Tensor, Lengths]:
        signals = tf.unstack(waveforms, axis=-1)
        if self.difference:
            signals.append(signals[0] - signals[1])
        found = [self.frontend(signal, lengths, training=training) for signal in signals]
        return tf.concat([features for features, _ in found], axis=-1), found[0][1]


class Standardize(keras.layers.Layer):
    """Gives each signal of `[batch, frames, signals * width]` zero mean and unit variance.

    The statistics are weights, which `adapt` sets from training data.
    """

    def __init__(self, signals: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.signals = signals

    def build(self, _: Any) -> None:
        self.mean, self.deviation = (
            self.add_weight(name=name, shape=(self.signals,), initializer=start, trainable=False)
            for name, start in [("mean", "zeros"), ("deviation", "ones")]
        )

    def call(self, features: tf.Tensor, lengths: Lengths = None) -> tf.Tensor:
        width = features.shape[-1] // self.signals
        mean, deviation = (tf.repeat(each, width) for each in (self.mean, self.deviation))
        return fill_padding((features - mean) / deviation, lengths)

    def adapt(self, batches: Iterable[tuple[tf.Tensor, Lengths]]) -> None:
        count, sums = 0, np.zeros((2, self.signals))
        for features, lengths in batches:
            for row, length in zip(
                features.numpy(), lengths_or_full(features, lengths), strict=True
            ):
                values = row[:length].reshape(int(length), self.signals, -1).astype(np.float64)
                sums += [values.sum(axis=(0, 2)), np.square(values).sum(axis=(0, 2))]
                count += values[:, 0].size
        mean, square = sums / count
        self.mean.assign(mean)
        self.deviation.assign(np.sqrt(np.maximum(square - mean**2, 1e-10)))
