"""Plain softmax classification."""

import tensorflow as tf

from tfspk.objectives.base import Progress
from tfspk.objectives.classifier import Classifier


class Softmax(Classifier):
    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        shape = (embeddings_shape[-1], self.classes)
        self.vectors = self.add_weight(name="class_vectors", shape=shape)
        self.biases = self.add_weight(name="class_biases", shape=shape[1:], initializer="zeros")
        super().build(embeddings_shape)

    def row_losses(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> tf.Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, self.logits(embeddings))

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return tf.matmul(embeddings, self.vectors) + self.biases
