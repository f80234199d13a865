"""The loss of a student against its teacher's embeddings."""

import keras
import tensorflow as tf

from tfspk.config import tasks
from tfspk.objectives.base import Objective, Progress, Terms
from tfspk.objectives.geometry import unit

REFERENCES = 2048


class DistillationLoss(Objective):
    """`teacher_terms` compares the student with the teacher. `call` gives the `classifier`'s loss.

    Student and teacher both rank a fixed table of reference embeddings, rather than the batch,
    so that replicas need not communicate.
    """

    def __init__(
        self, options: tasks.Distill, size: int, members: int, classifier: Objective | None
    ) -> None:
        super().__init__(options, 0, name="objective")
        self.members, self.classifier, self.projection = members, classifier, None
        teacher_size = options.teacher_size or size
        with keras.name_scope("objective", caller=self):
            shape = (teacher_size, REFERENCES)
            self.references = self.add_weight(shape, "zeros", trainable=False, name="voices")
            if teacher_size != size:
                self.projection = self.add_weight((size, teacher_size), name="projection")

    def teacher_terms(self, embeddings: tf.Tensor, teacher: tf.Tensor) -> Terms:
        """`[batch]` terms, from `[batch, members * size]` and unit `[batch, teacher's size]`."""
        student = tf.stack(tf.split(embeddings, self.members, axis=-1))
        student = unit(student if self.projection is None else student @ self.projection.value)
        teacher = tf.cast(teacher, tf.float32)
        wanted = tf.nn.log_softmax(teacher @ self.references.value / self.options.temperature)
        found = tf.nn.log_softmax(student @ self.references.value / self.options.temperature)
        divergence = tf.reduce_sum(tf.exp(wanted) * (wanted - found), axis=-1)
        return {
            "cosine": 1 - tf.reduce_mean(tf.reduce_sum(student * teacher, axis=-1), axis=0),
            "ranking": self.options.ranking_weight * tf.reduce_mean(divergence, axis=0),
        }

    def call(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> Terms:
        assert self.classifier is not None
        terms = self.classifier(embeddings, labels, progress)
        return {name: self.options.label_weight * term for name, term in terms.items()}

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor | None:
        return None if self.classifier is None else self.classifier.logits(embeddings)

    def cosines(self, embeddings: tf.Tensor) -> tf.Tensor | None:
        return None if self.classifier is None else self.classifier.cosines(embeddings)
