"""The decoding half of the conditioned auto-encoder (Kapka, 2020)."""

from typing import Any

import tensorflow as tf

from tfspk.config import objectives
from tfspk.config.registry import register
from tfspk.models.encoders.c2ae import DenseBlocks
from tfspk.models.layers import Dense
from tfspk.models.layers.base import project
from tfspk.models.layers.masking import Lengths
from tfspk.objectives.base import Objective


@register("reconstruction", objectives.Reconstruction)
class ReconstructionLoss(Objective):
    """Maps codes `[batch, windows, size]` back to windows of `values` numbers, given an id.

    `ids` is int32 `[batch, windows]`, or `[batch, 1]` for one id per clip. The anomaly task turns
    the result into the loss, since that needs the windows and a draw of wrong ids.
    """

    def __init__(self, options: Any, classes: int, values: int, **kwargs: Any) -> None:
        super().__init__(options, classes, **kwargs)
        self.decoder = DenseBlocks(options.widths, name="decoder", dtype="float32")
        self.last = Dense(values, name="windows", dtype="float32")

    def build(self, codes_shape: tuple[int | None, ...]) -> None:
        shape = (codes_shape[-1], self.classes)
        if self.options.conditioned:
            self.gains = self.add_weight(name="class_gains", shape=shape)
            self.offsets = self.add_weight(name="class_offsets", shape=shape)
        if self.options.classifier_weight:
            self.vectors = self.add_weight(name="class_vectors", shape=shape)
            self.biases = self.add_weight(name="class_biases", shape=shape[1:], initializer="zeros")

    def call(
        self, codes: tf.Tensor, ids: tf.Tensor, counts: Lengths = None, training: bool = False
    ) -> tf.Tensor:
        if self.options.conditioned:  # This is FiLM. A dense layer on a one-hot id is a look-up.
            gains, offsets = (tf.gather(tf.transpose(w), ids) for w in (self.gains, self.offsets))
            codes = tf.sigmoid(gains) * codes + offsets
        return self.last(self.decoder(codes, counts, training=training))

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor | None:
        if not self.options.classifier_weight:
            return None
        return project(embeddings, tf.convert_to_tensor(self.vectors)) + self.biases
