"""Triplet losses over the segments of a batch.

Sorting each anchor's row stands in for listing its triplets, so memory grows with the square of
the batch and not its cube.
"""

import tensorflow as tf

from tfspk.objectives.base import Objective, Progress
from tfspk.objectives.geometry import add_angle, mean_where, multiply_angle, root, unit

_FAR = 1e30  # Sorts a pair that does not count behind every pair that does.


class SemihardTriplet(Objective):
    """FaceNet's loss (Schroff et al., 2015), over every anchor and positive."""

    def call(
        self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress
    ) -> dict[str, tf.Tensor]:
        distances = self._distances(unit(embeddings) if self.options.normalize else embeddings)
        positive, negative = _pairs(labels)
        negatives = tf.reduce_sum(tf.cast(negative, tf.int32), axis=1, keepdims=True)
        ranked = tf.sort(tf.where(negative, distances, _FAR))
        beyond = tf.searchsorted(ranked, distances, side="right")
        or_farthest = tf.maximum(tf.minimum(beyond, negatives - 1), 0)
        chosen = tf.gather(ranked, or_farthest, batch_dims=1)
        losses = tf.nn.relu(self.options.margin + distances - chosen)
        return {"objective": mean_where(positive, losses)}

    def _distances(self, points: tf.Tensor) -> tf.Tensor:
        lengths = tf.reduce_sum(tf.square(points), axis=1)
        squares = lengths[:, tf.newaxis] + lengths - 2 * tf.matmul(points, points, transpose_b=True)
        return tf.nn.relu(squares) if self.options.squared else root(squares)


class AngularTriplet(Objective):
    """Asks that a positive's cosine, lowered by a margin, stay above a negative's."""

    def call(
        self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress
    ) -> dict[str, tf.Tensor]:
        directions = unit(embeddings)
        cosines = tf.matmul(directions, directions, transpose_b=True)
        positive, negative = _pairs(labels)
        positives = tf.where(positive, self._lowered(cosines), _FAR)
        negatives = tf.where(negative, cosines, -_FAR)
        if self.options.triplets == "all":
            return {"objective": _mean_violation(positives, negatives)}
        worst = tf.reduce_max(negatives, axis=1) - tf.reduce_min(positives, axis=1)
        return {"objective": tf.nn.relu(worst)}

    def _lowered(self, cosines: tf.Tensor) -> tf.Tensor:
        kind, margin = self.options.margin_type, self.options.margin
        if kind == "a":
            return multiply_angle(cosines, int(margin))
        return add_angle(cosines, margin) if kind == "aam" else cosines - margin


def _pairs(labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Boolean `[batch, batch]`: each anchor's positives, and its negatives."""
    same, rows = labels[:, tf.newaxis] == labels, tf.range(tf.shape(labels)[0])
    return same & (rows[:, tf.newaxis] != rows), ~same


def _mean_violation(positives: tf.Tensor, negatives: tf.Tensor) -> tf.Tensor:
    """The mean of `negative - positive` over the pairs within a row where it is above 0."""

    def count_below(row_values: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.searchsorted(tf.sort(row_values), limits, side="left"), tf.float32)

    # Each score enters the sum once for every violation that it takes part in.
    negative_uses = count_below(positives, negatives)
    positive_uses = count_below(-negatives, -positives)
    total = tf.reduce_sum(negative_uses * negatives - positive_uses * positives)
    return total / tf.maximum(tf.reduce_sum(negative_uses), 1.0)
