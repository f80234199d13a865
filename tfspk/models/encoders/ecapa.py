"""Residual time-delay networks with squeeze-excite."""

from typing import Any

import tensorflow as tf

from tfspk.config import encoders
from tfspk.config.registry import register
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.layers import BatchNorm, Dense, Layer
from tfspk.models.layers.masking import Lengths, time_mean
from tfspk.models.layers.stages import Gate, Unit, conv_unit


class _ResidualEncoder(Encoder):
    """A convolution, then residual blocks whose outputs are joined and mixed. Keeps the length."""

    def __init__(self, options: Any, stem: Unit, block: type[Layer], **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.stem = stem
        self.blocks = [
            block(options, dilation, name=f"block{number}")
            for number, dilation in enumerate(options.dilations, start=1)
        ]
        self.aggregate = Dense(options.output_channels, name="aggregate")
        self.norm: BatchNorm | None = None

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        levels = [self.stem(features, lengths, training=training)]
        for block in self.blocks:
            levels.append(block(levels[-1], lengths, training=training))
        frames = tf.nn.relu(self.aggregate(tf.concat(levels[1:], axis=-1)))
        if self.norm is not None:
            frames = self.norm(frames, lengths, training=training)
        return Encoded(frames, lengths, {})


@register("ecapa", encoders.Ecapa)
class EcapaEncoder(_ResidualEncoder):
    """ECAPA-TDNN (Desplanques et al., 2020), in WeSpeaker's form or SpeechBrain's."""

    faster_with_xla = False

    def __init__(self, options: encoders.Ecapa, **kwargs: Any) -> None:
        stem = conv_unit("stem", options.channels, 5, reflect=options.reflect_padding)
        super().__init__(options, stem, _Res2Block, **kwargs)
        self.norm = BatchNorm(name="bn") if options.output_norm else None


class _Res2Block(Layer):
    """Res2Net's chain over groups of channels between two dense layers, then squeeze-excite."""

    def __init__(self, options: encoders.Ecapa, dilation: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.before = conv_unit("before", options.channels)
        width = options.channels // options.groups
        self.chain = [
            conv_unit(f"group{number}", width, 3, dilation, options.reflect_padding)
            for number in range(1, options.groups)
        ]
        self.after = conv_unit("after", options.channels)
        self.gate = Gate(options.squeeze_channels, options.channels, name="gate")

    def call(self, frames: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        branch = self.before(frames, lengths, training=training)
        groups = tf.split(branch, len(self.chain) + 1, axis=-1)
        # Each group also reads the result of the one before. The last passes unchanged.
        for i, unit in enumerate(self.chain):
            inputs = groups[i] + groups[i - 1] if i else groups[i]
            groups[i] = unit(inputs, lengths, training=training)
        branch = self.after(tf.concat(groups, axis=-1), lengths, training=training)
        return frames + branch * self.gate(time_mean(branch, lengths))


@register("restdnn", encoders.Restdnn)
class RestdnnEncoder(_ResidualEncoder):
    """ECAPA-TDNN with one convolution in each block, since a CPU prefers few, wide products."""

    def __init__(self, options: encoders.Restdnn, **kwargs: Any) -> None:
        super().__init__(options, conv_unit("stem", options.channels, 3), _PlainBlock, **kwargs)


class _PlainBlock(Layer):
    def __init__(self, options: encoders.Restdnn, dilation: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.unit = conv_unit("unit", options.channels, 3, dilation)
        self.gate = Gate(options.squeeze_channels, options.channels, name="gate")

    def call(self, frames: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        branch = self.unit(frames, lengths, training=training)
        return frames + branch * self.gate(time_mean(branch, lengths))
