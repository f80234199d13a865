"""Plain softmax classification."""

import tensorflow as tf

from tfspk.objectives.base import Objective, Progress


class Softmax(Objective):
    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        shape = (embeddings_shape[-1], self.classes)
        self.vectors = self.add_weight(name="class_vectors", shape=shape)
        self.biases = self.add_weight(name="class_biases", shape=shape[1:], initializer="zeros")

    def call(
        self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress
    ) -> dict[str, tf.Tensor]:
        logits = self.logits(embeddings)
        return {"objective": tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)}

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return tf.matmul(embeddings, self.vectors) + self.biases

    def cosines(self, embeddings: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(embeddings, -1) @ tf.math.l2_normalize(self.vectors, 0)
