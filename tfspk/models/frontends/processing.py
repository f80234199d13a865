"""What is done to features, computed or stored, before the encoder reads them."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfspk.config.frontends import FeatureSteps, Vad
from tfspk.models.layers import Layer
from tfspk.models.layers.masking import (
    Lengths,
    fill_padding,
    frame_mask,
    lengths_or_full,
    time_mean,
)

_VARIANCE_FLOOR = _ENERGY_FLOOR = 1e-10


class FeatureProcessing(Layer):
    """Selects leading columns, normalises, then drops unvoiced frames, in Kaldi's order.

    `[batch, frames, width]` in and out, with lengths. An utterance with fewer than `min_frames`
    voiced frames keeps all of its frames.
    """

    def __init__(self, options: FeatureSteps, min_frames: int = 1, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.options, self.min_frames = options, min_frames

    def call(self, features: tf.Tensor, lengths: Lengths = None) -> tuple[tf.Tensor, Lengths]:
        selected = features[..., : self.options.selected_dim]
        normalized = self._normalize(selected, lengths)
        if self.options.vad is not None:
            lengths = lengths_or_full(features, lengths)
            kept = voiced_frames(_log_energy(features, self.options.vad), lengths, self.options.vad)
            enough = _count(kept)[:, tf.newaxis] >= self.min_frames
            kept = tf.where(enough, kept, frame_mask(kept, lengths))
            order = tf.argsort(tf.cast(~kept, tf.int32), axis=1, stable=True)
            normalized, lengths = tf.gather(normalized, order, batch_dims=1), _count(kept)
        return fill_padding(normalized, lengths), lengths

    def _normalize(self, features: tf.Tensor, lengths: Lengths) -> tf.Tensor:
        if self.options.normalize == "none":
            return features
        # Taking out the utterance's mean first keeps the running sums small enough for float32.
        if self.options.normalize == "sliding":
            features -= time_mean(features, lengths)
        mean = self._mean(features, lengths)
        if not self.options.variance:
            return features - mean
        if self.options.normalize == "sliding":
            variance = self._mean(tf.square(features), lengths) - tf.square(mean)
        else:
            variance = self._mean(tf.square(features - mean), lengths)
        return (features - mean) * tf.math.rsqrt(tf.maximum(variance, _VARIANCE_FLOOR))

    def _mean(self, values: tf.Tensor, lengths: Lengths) -> tf.Tensor:
        if self.options.normalize == "sliding":
            return _sliding_mean(values, lengths_or_full(values, lengths), self.options.window)
        mean = time_mean(values, lengths)
        level = self.options.normalize == "level"
        return tf.reduce_mean(mean, axis=-1, keepdims=True) if level else mean


def voiced_frames(log_energy: tf.Tensor, lengths: tf.Tensor, options: Vad) -> tf.Tensor:
    """Kaldi's `compute-vad`: bool `[batch, frames]` from log energies of the same shape."""
    real = frame_mask(log_energy, lengths)
    mean = time_mean(log_energy, lengths)
    loud = real & (log_energy > options.energy_threshold + options.energy_mean_scale * mean)
    frames = tf.range(tf.shape(log_energy)[1])[tf.newaxis]
    ends = tf.minimum(frames + options.frames_context + 1, lengths[:, tf.newaxis])
    starts = tf.minimum(tf.maximum(frames - options.frames_context, 0), ends)
    votes = _sums_between(tf.cast(loud, tf.float32), starts, ends)
    return real & (votes >= tf.cast(ends - starts, tf.float32) * options.proportion_threshold)


def _log_energy(features: tf.Tensor, options: Vad) -> tf.Tensor:
    if options.energy == "first":
        return features[..., 0]
    return tf.math.log(tf.maximum(tf.reduce_sum(features, axis=-1), _ENERGY_FLOOR))


def _sliding_mean(values: tf.Tensor, lengths: tf.Tensor, window: int) -> tf.Tensor:
    """Kaldi's centred window, which shifts rather than shrinks at the ends of an utterance."""
    ends = lengths[:, tf.newaxis]
    centred = tf.range(tf.shape(values)[1])[tf.newaxis] - window // 2
    starts = tf.maximum(tf.minimum(centred, ends - window), 0)
    ends = tf.minimum(starts + window, ends)
    sizes = tf.expand_dims(tf.cast(tf.maximum(ends - starts, 1), tf.float32), -1)
    return _sums_between(values, starts, ends) / sizes


def _sums_between(values: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    running = tf.concat([tf.zeros_like(values[:, :1]), tf.cumsum(values, axis=1)], axis=1)
    return tf.gather(running, ends, batch_dims=1) - tf.gather(running, starts, batch_dims=1)


def _count(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int32), axis=1)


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
        mean, deviation = tf.repeat(self.mean, width), tf.repeat(self.deviation, width)
        return fill_padding((features - mean) / deviation, lengths)

    def adapt(self, batches: Iterable[tuple[tf.Tensor, Lengths]]) -> None:
        count, sums = 0, np.zeros((2, self.signals))
        for features, lengths in batches:
            lengths = lengths_or_full(features, lengths)
            for row, length in zip(features.numpy(), lengths, strict=True):
                values = row[:length].reshape(int(length), self.signals, -1).astype(np.float64)
                sums += [values.sum(axis=(0, 2)), np.square(values).sum(axis=(0, 2))]
                count += values[:, 0].size
        mean, square = sums / count
        self.mean.assign(mean)
        self.deviation.assign(np.sqrt(np.maximum(square - mean**2, 1e-10)))
