"""Residual time-delay networks with squeeze-excite."""

from typing import Any

import tensorflow as tf

from tfspk.config import encoders
from tfspk.config.registry import register
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.layers import BatchNorm, Dense, Layer
from tfspk.models.layers.masking import Lengths, time_mean
from tfspk.models.layers.stages import Gate, conv_unit, final


@register("ecapa", encoders.Ecapa)
class EcapaEncoder(Encoder):
    """ECAPA-TDNN (Desplanques et al., 2020), in WeSpeaker's form or SpeechBrain's.

    A convolution, then residual blocks whose outputs are joined and mixed. Keeps the length.
    """

    faster_with_xla = False

    def __init__(self, options: encoders.Ecapa, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.stem = conv_unit("stem", options.channels, 5, reflect=options.reflect_padding)
        self.blocks = [
            _Res2Block(options, dilation, name=f"block{number}")
            for number, dilation in enumerate(options.dilations, start=1)
        ]
        self.aggregate = Dense(options.output_channels, name="aggregate")
        self.norm = BatchNorm(name="bn") if options.output_norm else None

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        levels = [final(self.stem(features, lengths, training=training))]
        for block in self.blocks:
            levels.append(block(levels[-1], lengths, training=training))
        frames = tf.nn.relu(self.aggregate(tf.concat(levels[1:], axis=-1)))
        if self.norm is not None:
            frames = self.norm(frames, lengths, training=training)
        return Encoded(frames, lengths, {})


class _Res2Block(Layer):
    """Res2Net's chain over groups of channels between two dense layers, then squeeze-excite."""

    def __init__(self, options: encoders.Ecapa, dilation: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.before = conv_unit("before", options.channels)
        self.chain = [
            conv_unit(
                f"group{number}",
                options.channels // options.groups,
                3,
                dilation,
                options.reflect_padding,
            )
            for number in range(1, options.groups)
        ]
        self.after = conv_unit("after", options.channels)
        self.gate = Gate(options.squeeze_channels, options.channels, name="gate")

    def call(self, frames: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        branch = final(self.before(frames, lengths, training=training))
        groups = tf.split(branch, len(self.chain) + 1, axis=-1)
        # Each group also reads the result of the one before. The last passes unchanged.
        for i, unit in enumerate(self.chain):
            inputs = groups[i] + groups[i - 1] if i else groups[i]
            groups[i] = final(unit(inputs, lengths, training=training))
        branch = final(self.after(tf.concat(groups, axis=-1), lengths, training=training))
        return frames + branch * self.gate(time_mean(branch, lengths))


@register("restdnn", encoders.Restdnn)
class RestdnnEncoder(Encoder):
    """ECAPA-TDNN's outline, with one convolution in each block. Keeps the length.

    Few, wide products suit a CPU better than Res2Net's many narrow ones.
    """

    def __init__(self, options: encoders.Restdnn, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.stem = conv_unit("stem", options.channels, 3)
        self.blocks = [
            _PlainBlock(options, dilation, name=f"block{number}")
            for number, dilation in enumerate(options.dilations, start=1)
        ]
        self.aggregate = Dense(options.output_channels, name="aggregate")

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        frames, levels = final(self.stem(features, lengths, training=training)), []
        for block in self.blocks:
            frames = block(frames, lengths, training=training)
            levels.append(frames)
        return Encoded(tf.nn.relu(self.aggregate(tf.concat(levels, axis=-1))), lengths, {})


class _PlainBlock(Layer):
    def __init__(self, options: encoders.Restdnn, dilation: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.unit = conv_unit("unit", options.channels, 3, dilation)
        self.gate = Gate(options.squeeze_channels, options.channels, name="gate")

    def call(self, frames: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        branch = final(self.unit(frames, lengths, training=training))
        return frames + branch * self.gate(time_mean(branch, lengths))
