"""A residual time-delay network: ECAPA-TDNN's outline with one convolution in each block."""

from typing import Any

import tensorflow as tf

from tfspk.config import encoders
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.layers import Dense, Layer
from tfspk.models.layers.gate import Gate
from tfspk.models.layers.masking import Lengths, time_mean
from tfspk.models.layers.stages import conv_unit, final


class Restdnn(Encoder):
    """Few, wide products suit a CPU better than Res2Net's many narrow ones. Keeps the length."""

    def __init__(self, options: encoders.Restdnn, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stem = conv_unit("stem", options.channels, 3)
        self.blocks = [
            _Block(options, dilation, name=f"block{number}")
            for number, dilation in enumerate(options.dilations, start=1)
        ]
        self.aggregate = Dense(options.output_channels, name="aggregate")

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        frames, levels = final(self.stem(features, lengths, training=training)), []
        for block in self.blocks:
            frames = block(frames, lengths, training=training)
            levels.append(frames)
        return Encoded(tf.nn.relu(self.aggregate(tf.concat(levels, axis=-1))), lengths, {})


class _Block(Layer):
    def __init__(self, options: encoders.Restdnn, dilation: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.unit = conv_unit("unit", options.channels, 3, dilation)
        self.gate = Gate(options.squeeze_channels, options.channels, name="gate")

    def call(self, frames: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        branch = final(self.unit(frames, lengths, training=training))
        return frames + branch * self.gate(time_mean(branch, lengths))
