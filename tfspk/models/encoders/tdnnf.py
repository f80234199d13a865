"""The factored TDNN (Povey et al., 2018), in the layout of Villalba et al. (2019)."""

from typing import Any

import tensorflow as tf

from tfspk.config import encoders
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.layers import BatchNorm, Conv1D, Stages
from tfspk.models.layers.masking import Lengths
from tfspk.models.layers.semi_orthogonal import SemiOrthogonalConv1D
from tfspk.models.layers.stages import final


class Tdnnf(Encoder):
    """A plain layer, factored layers, and a dense one. The output has the input's length.

    A factored layer is a linear, semi-orthogonal convolution into a bottleneck, and a plain layer
    out of it. Some also read the bottlenecks of earlier layers.
    """

    def __init__(self, options: encoders.Tdnnf, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options = options

        def plain(number: int, width: int, size: int, dilation: int = 1) -> Stages:
            conv = Conv1D(width, size, dilation=dilation, name="conv")
            norm = BatchNorm(name="bn")
            return Stages(conv, norm, options.activation, norm_first=True, name=f"layer{number}")

        self.first = plain(1, options.input_channels, 5)
        self.factors, self.stack = [], []
        shapes = zip(options.kernels, options.dilations, strict=True)
        for number, (size, dilation) in enumerate(shapes, start=2):
            self.factors.append(
                SemiOrthogonalConv1D(
                    options.bottleneck,
                    size,
                    every=options.constrain_every,
                    name=f"bottleneck{number}",
                )
            )
            self.stack.append(plain(number, options.channels, size, dilation))
        self.last = plain(len(self.stack) + 2, options.output_channels, 1)

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        stages = self.first(features, lengths, training=training)
        bottlenecks: dict[int, tf.Tensor] = {}
        for number, (factor, layer) in enumerate(zip(self.factors, self.stack, strict=True), 2):
            skipped = [bottlenecks[start] for start, end in self.options.skips if end == number]
            frames = tf.concat([final(stages), *skipped], axis=-1)
            bottlenecks[number] = factor(frames, lengths, training=training)
            stages |= layer(bottlenecks[number], lengths, training=training)
        stages |= self.last(final(stages), lengths, training=training)
        return Encoded(final(stages), lengths, stages)
