"""The generalised angular triplet loss, which compares a segment with class centres."""

import tensorflow as tf

from tfspk.objectives.base import Objective, Progress
from tfspk.objectives.classifier import add_directions
from tfspk.objectives.ge2e import VALIDATION_SCALE
from tfspk.objectives.geometry import mean_where, unit

_FARTHER_THAN_ANY = 1e4  # Squared distances between unit vectors are at most 4.


class GeneralizedTriplet(Objective):
    """Distances are squared, between unit vectors. Centres are learned or running averages."""

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        learned = self.options.centers == "learned"
        self.vectors = add_directions(self, embeddings_shape[-1], trainable=learned)

    def call(
        self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress
    ) -> dict[str, tf.Tensor]:
        options, directions = self.options, unit(embeddings)
        targets = tf.one_hot(labels, self.classes)
        centers = unit(self._centers(directions, targets), axis=0)
        distances = 2 - 2 * directions @ centers
        own = tf.reduce_sum(targets * distances, axis=1, keepdims=True)
        rivals = distances + _FARTHER_THAN_ANY * targets
        if 0 < options.top_k < self.classes:
            rivals = -tf.math.top_k(-rivals, options.top_k).values
        astray, violations = own > options.target_margin, options.margin + own - rivals
        triplet = mean_where(astray & (violations > 0), violations)
        terms = {"objective": options.triplet_weight * triplet}
        if options.center_weight:
            terms["center"] = options.center_weight * mean_where(astray, own)
        if options.between_weight:
            terms["between"] = -options.between_weight * self._mean_separation(centers)
        return terms

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return VALIDATION_SCALE * self.cosines(embeddings)

    def cosines(self, embeddings: tf.Tensor) -> tf.Tensor:
        return unit(embeddings) @ unit(self.vectors, axis=0)

    def _centers(self, directions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """`[size, classes]`; averaged centres first move towards their segments in this batch."""
        centers = tf.convert_to_tensor(self.vectors)
        if self.options.centers == "learned" or not self.trainable:
            return centers
        counts = tf.reduce_sum(targets, axis=0)
        means = tf.matmul(directions, targets, transpose_a=True) / tf.maximum(counts, 1.0)
        rates = tf.where(counts > 0, 1 - self.options.center_momentum, 0.0)
        centers = tf.stop_gradient(centers + rates * (means - centers))
        self.vectors.assign(centers)
        return centers

    def _mean_separation(self, centers: tf.Tensor) -> tf.Tensor:
        """The mean squared distance over pairs, from the centres' sum: no pair is formed."""
        total = tf.reduce_sum(tf.square(tf.reduce_sum(centers, axis=1)))
        return 2 - 2 * (total - self.classes) / max(1, self.classes * (self.classes - 1))
