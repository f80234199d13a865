"""SeNoT-Net and ATReSN-Net (Zhang et al., 2020): one ResNet over several segments of a clip.

Maps are `[batch * segments, bins, frames, channels]`, the order of the original's kernels.
Segments hold no padding, so nothing after the cut needs lengths.
"""

import math
from typing import Any

import tensorflow as tf

from tfspk.base.errors import UserError
from tfspk.config import encoders
from tfspk.config.registry import register
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.encoders.neighbours import AtresnModule, SenotModule, searched_grid
from tfspk.models.layers import BatchNorm, Layer, context
from tfspk.models.layers.conv2d import Conv2D
from tfspk.models.layers.dropout import random_like
from tfspk.models.layers.masking import Lengths, lengths_or_full

_MODULES = {"senot": SenotModule, "atresn": AtresnModule}


@register("senot", encoders.Senot)
class SenotEncoder(Encoder):
    """Gives one frame for each segment: the mean of its last maps. Each signal is a channel."""

    faster_with_xla = False

    def __init__(self, options: encoders.Senot, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.stem = _Convolution(options.channels, 3, options.stem_stride, name="stem")
        self.blocks = [
            _SegmentBlock(options, group, block, name=f"group{group}_block{block}")
            for group, count in enumerate(options.blocks)
            for block in range(count)
        ]

    def require_width(self, width: int) -> None:
        options, bins = self.options, width // self.signals
        for group, halved in _module_groups(options).items():
            stride = options.stem_stride * 2 ** (group + 1)
            sizes = tuple(math.ceil(size / stride) for size in (bins, options.segment_frames))
            points = (options.segments - 1) * math.prod(searched_grid(sizes, halved))
            if options.neighbours > points:
                raise UserError(
                    f"encoder.neighbours is {options.neighbours}, but group {group} has only "
                    f"{points} to choose from.",
                    "Lower it, or raise encoder.segments or encoder.segment_frames.",
                    code="invalid_parameter",
                )

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        maps = self.stem(self._cut(features, lengths, training), training=training)
        maps = tf.nn.relu(tf.nn.max_pool2d(maps, 3, 2, "SAME"))  # Pooling first is cheaper.
        for block in self.blocks:
            maps = block(maps, training=training)
        segments = self.options.segments
        frames = tf.reshape(tf.reduce_mean(maps, axis=[1, 2]), [-1, segments, maps.shape[-1]])
        return Encoded(frames, None if lengths is None else tf.ones_like(lengths) * segments, {})

    def _cut(self, features: tf.Tensor, lengths: Lengths, training: bool) -> tf.Tensor:
        size, bins = self.options.segment_frames, features.shape[-1] // self.signals
        starts = segment_starts(lengths_or_full(features, lengths), self.options, training)
        starts = tf.reshape(starts, [-1, self.options.segments])
        segments = tf.gather(features, starts[..., tf.newaxis] + tf.range(size), batch_dims=1)
        return tf.transpose(tf.reshape(segments, [-1, size, self.signals, bins]), [0, 3, 1, 2])


def _module_groups(options: encoders.Senot) -> dict[int, bool]:
    """The groups with neighbour modules, and whether each is searched at half its resolution."""
    groups = {} if options.neighbour_module == "none" else {1: True, 2: False}
    return {group: halved for group, halved in groups.items() if group < len(options.blocks)}


class _SegmentBlock(Layer):
    """A basic block, whose sum passes the group's neighbour module before the last ReLU.

    With pre-activation the sum's terms are not normalised. Instead every block of a group but the
    first normalises its branch's input, and the last one normalises the sum.
    """

    def __init__(self, options: encoders.Senot, group: int, block: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        width, stride = options.channels * 2**group, 2 if group and not block else 1
        pre_act, last = options.pre_activation, block == options.blocks[group] - 1
        self.before = _NormedActivation(name="before") if pre_act and block else None
        self.first = _Convolution(width, 3, stride, name="first")
        self.second = _Convolution(width, 3, 1, normed=not pre_act, name="second")
        self.shortcut = None
        if stride > 1:
            self.shortcut = _Convolution(width, 1, stride, normed=not pre_act, name="shortcut")
        self.after = _NormedActivation(name="after") if pre_act and last else None
        self.module = None
        if (halved := _module_groups(options).get(group)) is not None:
            self.module = _MODULES[options.neighbour_module](
                width, options.segments, options.neighbours, halved, name="neighbours"
            )

    def call(self, maps: tf.Tensor, training: bool = False) -> tf.Tensor:
        branch = maps if self.before is None else self.before(maps, training=training)
        branch = self.second(tf.nn.relu(self.first(branch, training=training)), training=training)
        maps = branch + (maps if self.shortcut is None else self.shortcut(maps, training=training))
        if self.after is not None:
            maps = self.after(maps, training=training)
        if self.module is not None:
            maps += self.module(maps, training=training)
        return tf.nn.relu(maps)


class _Convolution(Layer):
    def __init__(
        self, filters: int, size: int, stride: int, normed: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.conv = _SameConv2D(filters, (size, size), strides=(stride, stride), name="conv")
        self.norm = BatchNorm(name="bn") if normed else None

    def call(self, maps: tf.Tensor, training: bool = False) -> tf.Tensor:
        maps = self.conv(maps)
        return maps if self.norm is None else self.norm(maps, training=training)


class _NormedActivation(Layer):
    """Normalisation and ReLU."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.norm = BatchNorm(name="bn")

    def call(self, maps: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.nn.relu(self.norm(maps, training=training))


class _SameConv2D(Conv2D):
    """Has He's initialisation, and TensorFlow's "SAME" padding, which tensorpack's nets use."""

    def build(self, inputs_shape: tuple[Any, ...]) -> None:
        shape = (*self.kernel_size, inputs_shape[-1], self.filters)
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="he_normal")
        self.bias = self.add_weight(name="bias", shape=shape[-1:], initializer="zeros")

    def _pad(self, inputs: tf.Tensor) -> tf.Tensor:
        axes = zip(inputs.shape[1:3], self.kernel_size, self.strides, strict=True)
        totals = [max(kernel - (size - 1) % stride - 1, 0) for size, kernel, stride in axes]
        edges = [[total // 2, total - total // 2] for total in totals]
        return tf.pad(inputs, [[0, 0], *edges, [0, 0]])


def segment_starts(lengths: tf.Tensor, options: encoders.Senot, training: bool) -> tf.Tensor:
    """The first frame of each segment, int32 `[batch, segments]`, spread evenly over `lengths`.

    In training each moves at random by up to half the step between them. A clip that is a whole
    number of segments long may consist of stored segments, so it is cut where those meet.
    """
    size, lengths = options.segment_frames, lengths[:, tf.newaxis]
    count, chosen = context.current().view or (options.segments, tf.range(options.segments))
    last = tf.maximum(lengths - size, 0)
    step = last // max(count - 1, 1)
    starts = step * chosen if count > 1 else last // 2
    at_joins = (starts + size // 2) // size * size
    if training:
        draws = random_like(starts, "uniform", "segments")
        shifts = tf.cast(tf.round((draws - 0.5) * tf.cast(step, tf.float32)), tf.int32)
        starts = tf.clip_by_value(starts + shifts, 0, last)
    joined = (lengths % size == 0) & (lengths >= options.segments * size)
    return tf.where(joined, at_joins, starts)
