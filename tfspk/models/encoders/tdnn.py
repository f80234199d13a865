"""Time-delay networks: Kaldi's dilated x-vector, tf-kaldi-speaker's form, and the extended one."""

from typing import Any

import tensorflow as tf

from tfspk.config import encoders
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.layers import BatchNorm, Conv1D, Stages
from tfspk.models.layers.masking import Lengths
from tfspk.models.layers.stages import final


class Tdnn(Encoder):
    """A stack of unpadded convolutions (Snyder et al., 2018); it loses `min_frames - 1` frames."""

    def __init__(self, options: encoders.Tdnn, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tap_names = options.taps
        widths = [options.channels] * (len(options.kernels) - 1) + [options.output_channels]
        shapes = zip(widths, options.kernels, options.dilations, strict=True)
        self.stack = [
            Stages(
                Conv1D(width, size, dilation=dilation, padding="valid", name="conv"),
                BatchNorm(options.affine_norm, name="bn"),
                options.activation,
                options.norm_first,
                name=f"layer{number}",
            )
            for number, (width, size, dilation) in enumerate(shapes, start=1)
        ]

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        frames = features
        stages: dict[str, tf.Tensor] = {}
        for layer in self.stack:
            stages |= layer(frames, lengths, training=training)
            frames, lengths = final(stages), layer.linear.output_lengths(lengths)
        return Encoded(frames, lengths, {name: stages[name] for name in self.tap_names})
