"""CAM++ (Wang et al., 2023): a densely connected TDNN with context-aware masks."""

from typing import Any

import keras
import tensorflow as tf

from tfspk.config import encoders
from tfspk.config.registry import register
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.layers import BatchNorm, Conv1D, Dense, Layer
from tfspk.models.layers.conv2d import BasicBlock, NormedConv2D, flatten_by_channel
from tfspk.models.layers.masking import Lengths, fill_padding, lengths_or_full
from tfspk.models.layers.stages import Gate, Unit

_BOTTLENECK = 4  # A layer's bottleneck is this many times as wide as its output.


@register("campplus", encoders.Campplus)
class CampplusEncoder(Encoder):
    """A 2-D head, a convolution that halves the frames (rounding up), then dense blocks."""

    faster_with_xla = False

    def __init__(self, options: encoders.Campplus, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.head = _Head(options.head_channels, name="head")
        conv = Conv1D(options.channels, 5, stride=2, use_bias=False, name="conv")
        self.stem = Unit(conv, BatchNorm(name="bn"), "relu", norm_first=True, name="stem")
        self.blocks, width = [], options.channels
        shapes = zip(options.layers, options.dilations, strict=True)
        for number, (count, dilation) in enumerate(shapes, start=1):
            width = (width + count * options.growth) // 2
            self.blocks.append(_DenseBlock(options, count, dilation, width, name=f"block{number}"))
        self.norm = BatchNorm(name="bn")

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        frames = self.head(features, lengths, training=training)
        frames = self.stem(frames, lengths, training=training)
        lengths = self.stem.linear.output_lengths(lengths)
        bottleneck = _BOTTLENECK * self.options.growth
        segments = _Segments(frames, lengths, self.options.segment_frames, bottleneck)
        for block in self.blocks:
            frames = block(frames, lengths, segments=segments, training=training)
        return Encoded(tf.nn.relu(self.norm(frames, lengths, training=training)), lengths, {})


class _Segments:
    """How a batch's frames fall into segments of `size`, which is the same in every layer."""

    def __init__(self, frames: tf.Tensor, lengths: Lengths, size: int, channels: int) -> None:
        batch, count, _ = keras.ops.shape(frames)
        segments = (count + size - 1) // size
        real = tf.cast(lengths_or_full(frames, lengths), tf.float32)[:, tf.newaxis, tf.newaxis]
        starts = tf.cast(tf.range(segments) * size, tf.float32)[:, tf.newaxis]
        self.paddings = tf.convert_to_tensor([[0, 0], [0, segments * size - count], [0, 0]])
        self.shape = tf.stack([batch, segments, size, channels])
        self.counts = tf.clip_by_value(real - starts, 1.0, float(size))  # Real frames in each.
        self.total = tf.maximum(real, 1.0)
        self.of_frames = tf.range(count) // size  # The number of each frame's segment.

    def context(self, frames: tf.Tensor) -> tf.Tensor:
        """Each segment's mean plus the mean of all, `[batch, segments, channels]`.

        The padding must be zeros.
        """
        values = tf.reshape(tf.pad(tf.cast(frames, tf.float32), self.paddings), self.shape)
        sums = tf.reduce_sum(values, axis=2)
        means = sums / self.counts + tf.reduce_sum(sums, axis=1, keepdims=True) / self.total
        return tf.cast(means, frames.dtype)


class _Head(Layer):
    """Halves the bins three times: `[batch, frames, bins]` to `channels * bins / 8` a frame."""

    def __init__(self, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first = NormedConv2D(channels, activation="relu", name="first")
        self.blocks = [
            BasicBlock(channels, (1, stride), project=stride > 1, name=f"block{number}")
            for number, stride in enumerate((2, 1, 2, 1), start=1)
        ]
        self.last = NormedConv2D(channels, strides=(1, 2), activation="relu", name="last")

    def call(self, frames: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        maps = self.first(tf.expand_dims(frames, -1), lengths, training=training)
        for block in self.blocks:
            maps, _ = block(maps, lengths, training=training)
        return flatten_by_channel(self.last(maps, lengths, training=training))


class _DenseBlock(Layer):
    """Each of `count` layers appends channels to its input. A transition reduces to `width`."""

    def __init__(
        self, options: encoders.Campplus, count: int, dilation: int, width: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.stack = [_MaskedLayer(options, dilation, name=f"layer{i + 1}") for i in range(count)]
        self.norm = BatchNorm(name="bn")
        self.transition = Dense(width, use_bias=False, name="transition")

    def call(
        self, frames: tf.Tensor, lengths: Lengths, segments: _Segments, training: bool = False
    ) -> tf.Tensor:
        for layer in self.stack:
            added = layer(frames, lengths, segments=segments, training=training)
            frames = tf.concat([frames, added], axis=-1)
        return self.transition(tf.nn.relu(self.norm(frames, lengths, training=training)))


class _MaskedLayer(Layer):
    """A bottleneck, then a convolution gated by the utterance's mean plus its segment's mean."""

    def __init__(self, options: encoders.Campplus, dilation: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_norm = BatchNorm(name="input_bn")
        self.bottleneck = Dense(_BOTTLENECK * options.growth, use_bias=False, name="bottleneck")
        self.norm = BatchNorm(name="bn")
        self.conv = Conv1D(options.growth, 3, dilation=dilation, use_bias=False, name="conv")
        self.gate = Gate(2 * options.growth, options.growth, name="gate")

    def call(
        self, frames: tf.Tensor, lengths: Lengths, segments: _Segments, training: bool = False
    ) -> tf.Tensor:
        frames = self.bottleneck(tf.nn.relu(self.input_norm(frames, lengths, training=training)))
        frames = fill_padding(tf.nn.relu(self.norm(frames, lengths, training=training)), lengths)
        # The gate is constant over a segment, so it is computed once for each.
        gains = self.gate(segments.context(frames))
        return self.conv(frames) * tf.gather(gains, segments.of_frames, axis=1)
