"""What every encoder takes and returns."""

from typing import ClassVar, NamedTuple

import tensorflow as tf

from tfspk.models.layers import Layer
from tfspk.models.layers.masking import Lengths


class Encoded(NamedTuple):
    """`frames` is `[batch, frames', channels]`. `taps` holds the layers that the options list."""

    frames: tf.Tensor
    lengths: Lengths
    taps: dict[str, tf.Tensor]


class Encoder(Layer):
    """Maps features `[batch, frames, width]` to frame-level vectors, whatever the padding holds.

    Every sub-layer has a name of its own, because checkpoints store weights by their paths.
    """

    # Whether training on a CPU is faster compiled with XLA, as measured for each network.
    faster_with_xla: ClassVar[bool] = True
    # How many signals lie side by side in the features. The model sets it before the first call.
    signals = 1

    def require_width(self, width: int) -> None:
        """Refuses features that it cannot read. Keras would garble an error raised in `call`."""

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        raise NotImplementedError
