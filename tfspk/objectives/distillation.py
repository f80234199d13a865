"""The loss of a student against its teacher's embeddings."""

import keras
import tensorflow as tf

from tfspk.config import tasks
from tfspk.objectives.base import Objective, Progress
from tfspk.objectives.geometry import unit

VOICES = 2048


class DistillationLoss(Objective):
    """`gaps` compares each member of the student with the teacher. The rest is the `classifier`'s.

    Both rank a fixed table of `voices` rather than the batch, so replicas need not talk.
    """

    def __init__(
        self, options: tasks.Distill, size: int, members: int, classifier: Objective | None
    ) -> None:
        super().__init__(options, 0, name="objective")
        self.members, self.classifier = members, classifier
        wide = options.teacher_size or size
        with keras.name_scope("objective", caller=self):
            self.voices = self.add_weight((wide, VOICES), "zeros", trainable=False, name="voices")
            self.projection = (
                None if wide == size else self.add_weight((size, wide), name="projection")
            )

    def gaps(self, embeddings: tf.Tensor, taught: tf.Tensor) -> dict[str, tf.Tensor]:
        """`[batch]` terms, from `[batch, members * size]` and unit `[batch, teacher's size]`."""
        own = tf.stack(tf.split(embeddings, self.members, axis=-1))
        own = unit(own if self.projection is None else own @ self.projection.value)
        taught = tf.cast(taught, tf.float32)
        wanted, found = (
            tf.nn.log_softmax(each @ self.voices.value / self.options.temperature)
            for each in (taught, own)
        )
        divergence = tf.reduce_sum(tf.exp(wanted) * (wanted - found), axis=-1)
        return {
            "cosine": 1 - tf.reduce_mean(tf.reduce_sum(own * taught, axis=-1), axis=0),
            "ranking": self.options.ranking_weight * tf.reduce_mean(divergence, axis=0),
        }

    def call(
        self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress
    ) -> dict[str, tf.Tensor]:
        assert self.classifier is not None
        terms = self.classifier(embeddings, labels, progress)
        return {name: self.options.label_weight * term for name, term in terms.items()}

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor | None:
        return None if self.classifier is None else self.classifier.logits(embeddings)

    def cosines(self, embeddings: tf.Tensor) -> tf.Tensor | None:
        return None if self.classifier is None else self.classifier.cosines(embeddings)
