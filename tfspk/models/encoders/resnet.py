"""ResNet (He et al., 2016) over the spectrogram, as the r-vector of Zeinali et al. (2019)."""

from typing import Any

import tensorflow as tf

from tfspk.config import encoders
from tfspk.config.registry import register
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.layers.conv2d import BasicBlock, NormedConv2D, flatten_by_channel
from tfspk.models.layers.masking import Lengths, fill_padding
from tfspk.models.layers.stages import dense_unit


@register("resnet", encoders.Resnet)
class ResnetEncoder(Encoder):
    """Stages of basic blocks. Each after the first halves the bins and the frames, rounding up.

    The last maps are flattened channel by channel, which is the order of WeSpeaker's weights.
    """

    faster_with_xla = False

    def __init__(self, options: encoders.Resnet, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.stem = NormedConv2D(options.channels, activation=options.activation, name="stem")
        halving = (2 if options.time_stride else 1, 2)
        self.blocks = [
            BasicBlock(
                options.channels * 2**stage,
                strides=halving if stage and not block else (1, 1),
                project=not block and (stage > 0 or options.project_first),
                activation=options.activation,
                name=f"stage{stage + 1}_block{block + 1}",
            )
            for stage, count in enumerate(options.blocks)
            for block in range(count)
        ]
        self.dense = [
            dense_unit(f"dense{number}", units, options.activation)
            for number, units in enumerate(options.dense, start=1)
        ]

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        maps = self.stem(tf.expand_dims(features, -1), lengths, training=training)
        if self.options.max_pool:
            maps = _max_pool(maps, lengths)
        for block in self.blocks:
            maps, lengths = block(maps, lengths, training=training)
        frames = flatten_by_channel(maps)
        for layer in self.dense:
            frames = layer(frames, lengths, training=training)
        return Encoded(frames, lengths, {})


def _max_pool(maps: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    """The largest real value in each 3x3 neighbourhood."""
    pooled = tf.nn.max_pool2d(fill_padding(maps, lengths, tf.float16.min), 3, 1, "SAME")
    return fill_padding(pooled, lengths)  # Left in place, those values would overflow float16.
