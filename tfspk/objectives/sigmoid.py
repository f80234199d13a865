"""Multi-label classification: a yes or no for each class."""

import keras
import tensorflow as tf

from tfspk.models.layers.products import project
from tfspk.objectives.base import Objective, Progress


class Sigmoid(Objective):
    """Takes `[batch, size]` or `[batch, frames, size]`, and multi-hot `[batch, classes]` labels.

    The loss is the mean over classes: `[batch]` or `[batch, frames]`.
    """

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        shape, small = (
            (embeddings_shape[-1], self.classes),
            keras.initializers.RandomNormal(0, 0.01),
        )
        self.vectors = self.add_weight(name="class_vectors", shape=shape, initializer=small)
        self.biases = self.add_weight(name="class_biases", shape=shape[1:], initializer="zeros")

    def call(
        self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress
    ) -> dict[str, tf.Tensor]:
        logits = self.logits(embeddings)
        targets = labels if logits.shape.rank == 2 else labels[:, tf.newaxis]
        # -log(sigmoid(z)) for a yes, and -log(1 - sigmoid(z)) for a no.
        losses = tf.nn.softplus(logits) - targets * logits
        losses *= 1 + (self.options.positive_weight - 1) * targets
        return {"objective": tf.reduce_mean(losses, axis=-1)}

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return project(embeddings, tf.convert_to_tensor(self.vectors)) + self.biases
