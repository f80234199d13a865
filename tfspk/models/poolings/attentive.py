"""Attentive statistics: each channel weighs the frames in its own way."""

from typing import Any

import tensorflow as tf

from tfspk.config import poolings
from tfspk.models.layers import BatchNorm, Dense
from tfspk.models.layers.masking import Lengths, fill_padding, time_weights
from tfspk.models.poolings.base import Pooling, weighted_statistics
from tfspk.models.poolings.plain import statistics


class Attentive(Pooling):
    """ECAPA-TDNN's pooling (Desplanques et al., 2020): weighted means, then deviations."""

    def __init__(self, options: poolings.Attentive, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.hidden = Dense(options.bottleneck, name="hidden", dtype="float32")
        self.norm = BatchNorm(name="bn", dtype="float32") if options.hidden_norm else None
        if options.global_context:
            # The same as joining the statistics to every frame, for a third of the arithmetic.
            self.context = Dense(
                options.bottleneck, use_bias=False, name="context", dtype="float32"
            )

    def build(self, frames_shape: tuple[int, ...]) -> None:
        self.scores = Dense(frames_shape[-1], name="scores", dtype="float32")

    def call(
        self, frames: tf.Tensor, lengths: Lengths = None, taps: Any = None, training: bool = False
    ) -> tf.Tensor:
        frames, floor = fill_padding(frames, lengths), self.options.variance_floor
        hidden = self.hidden(frames)
        if self.options.global_context:
            hidden += tf.expand_dims(self.context(statistics(frames, lengths, floor)), 1)
        if self.norm is not None:
            hidden = self.norm(tf.nn.relu(hidden), lengths, training=training)
        weights = time_weights(self.scores(tf.tanh(hidden)), lengths)
        return tf.concat(weighted_statistics(frames, weights, floor), axis=-1)
