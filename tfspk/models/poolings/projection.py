"""Where the keys and values of self-attention and GhostVLAD come from."""

from typing import Any

import tensorflow as tf

from tfspk.config.poolings import LastActivation
from tfspk.models.layers import BatchNorm, Dense, Layer, Stages
from tfspk.models.layers.masking import Lengths, fill_padding
from tfspk.models.layers.stages import final


class Projection(Layer):
    """Reads a tap or the encoder's output, and runs it through dense layers of these widths.

    Every layer but the last is followed by normalisation and ReLU.
    """

    def __init__(
        self, tap: str | None, widths: tuple[int, ...], last: LastActivation, **kwargs: Any
    ) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.tap, self.ends_in_tanh = tap, bool(widths) and last == "tanh"
        kinds = ["bn_relu"] * (len(widths) - 1) + [last]
        self.stack = [
            Stages(
                Dense(width, name="linear", dtype="float32"),
                BatchNorm(name="bn", dtype="float32") if kind == "bn_relu" else None,
                "relu" if kind in ("relu", "bn_relu") else None,
                norm_first=True,
                name=f"dense{number}",
                dtype="float32",
            )
            for number, (width, kind) in enumerate(zip(widths, kinds, strict=False), start=1)
        ]

    def call(
        self,
        frames: tf.Tensor,
        lengths: Lengths = None,
        taps: dict[str, tf.Tensor] | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        values = frames if self.tap is None else (taps or {})[self.tap]
        # A weight of zero does not cancel padding so large that its square overflows.
        values = fill_padding(tf.cast(values, tf.float32), lengths)
        for layer in self.stack:
            values = final(layer(values, lengths, training=training))
        return tf.tanh(values) if self.ends_in_tanh else values
