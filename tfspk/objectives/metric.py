"""Losses that compare a segment with the others of its batch, or with their centres.

The triplet losses never list their triplets. They sort each anchor's distances instead, so memory
grows with the square of the batch size and not with its cube.
"""

import keras
import tensorflow as tf

from tfspk.config import objectives
from tfspk.config.registry import register
from tfspk.objectives.base import Objective, Progress, Terms
from tfspk.objectives.classifiers import add_directions
from tfspk.objectives.geometry import add_angle, mean_where, multiply_angle, root, unit

VALIDATION_SCALE = 20.0

_SCALE_FLOOR = 1e-6
_RULED_OUT = -1e9
_FAR = 1e30  # It sorts a pair that does not count behind every pair that does.
_FARTHER_THAN_ANY = 1e4  # Squared distances between unit vectors are at most 4.


class CentroidSoftmax(Objective):
    """Learns the scale of the cosines. The papers also learn a bias, which a softmax cancels."""

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        start = keras.initializers.Constant(self.options.initial_scale)
        self.scale = self.add_weight(name="scale", shape=(), initializer=start)

    def positive_scale(self) -> tf.Tensor:
        return tf.maximum(self.scale, _SCALE_FLOOR)


@register("ge2e", objectives.Ge2e)
class Ge2eLoss(CentroidSoftmax):
    def call(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> Terms:
        return {"objective": ge2e_loss(embeddings, labels, self.positive_scale())}


@register("angular_prototypical", objectives.AngularPrototypical)
class AngularPrototypicalLoss(CentroidSoftmax):
    """A speaker's first segment is its query, and the rest its prototype (Chung et al., 2020)."""

    def call(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> Terms:
        same = labels[:, tf.newaxis] == labels
        is_query = _is_first(same)
        prototypes = tf.cast(same & ~is_query, tf.float32) @ embeddings
        cosines = tf.matmul(unit(embeddings), unit(prototypes), transpose_b=True)
        losses = _speaker_softmax(self.positive_scale() * cosines, same)
        return {"objective": mean_where(is_query, losses)}


def ge2e_loss(embeddings: tf.Tensor, labels: tf.Tensor, scale: tf.Tensor | float) -> tf.Tensor:
    """The generalised end-to-end softmax loss (Wan et al., 2018) of each segment, `[batch]`.

    A segment's own centroid leaves it out, so a speaker needs 2 or more segments.
    """
    directions, same = unit(embeddings), labels[:, tf.newaxis] == labels
    sums = tf.cast(same, tf.float32) @ directions
    own = tf.reduce_sum(directions * unit(sums - directions), axis=1, keepdims=True)
    cosines = tf.where(same, own, tf.matmul(directions, unit(sums), transpose_b=True))
    return _speaker_softmax(scale * cosines, same)


def _speaker_softmax(logits: tf.Tensor, same: tf.Tensor) -> tf.Tensor:
    """Cross-entropy from `[batch, batch]` scores of each row against each row's speaker.

    A speaker has an equal column for each of their segments, and all but the first are masked. That
    keeps the shapes fixed, however many speakers there are.
    """
    logits = tf.where(_is_first(same), logits, _RULED_OUT)
    target = tf.reduce_max(tf.where(same, logits, _RULED_OUT), axis=1)
    return tf.reduce_logsumexp(logits, axis=1) - target


def _is_first(same: tf.Tensor) -> tf.Tensor:
    """`[batch]`: true where no earlier row has this row's speaker."""
    rows = tf.range(tf.shape(same)[0])
    return ~tf.reduce_any(same & (rows < rows[:, tf.newaxis]), axis=1)


@register("semihard_triplet", objectives.SemihardTriplet)
class SemihardTripletLoss(Objective):
    """FaceNet's loss (Schroff et al., 2015), over every anchor and positive."""

    def call(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> Terms:
        distances = self._distances(unit(embeddings) if self.options.normalize else embeddings)
        positive, negative = _pairs(labels)
        negatives = tf.reduce_sum(tf.cast(negative, tf.int32), axis=1, keepdims=True)
        ranked = tf.sort(tf.where(negative, distances, _FAR))
        beyond = tf.searchsorted(ranked, distances, side="right")
        # Take the nearest negative beyond the positive, or the farthest if there is none.
        chosen = tf.gather(ranked, tf.maximum(tf.minimum(beyond, negatives - 1), 0), batch_dims=1)
        losses = tf.nn.relu(self.options.margin + distances - chosen)
        return {"objective": mean_where(positive, losses)}

    def _distances(self, points: tf.Tensor) -> tf.Tensor:
        lengths = tf.reduce_sum(tf.square(points), axis=1)
        squares = lengths[:, tf.newaxis] + lengths - 2 * tf.matmul(points, points, transpose_b=True)
        return tf.nn.relu(squares) if self.options.squared else root(squares)


@register("angular_triplet", objectives.AngularTriplet)
class AngularTripletLoss(Objective):
    """Asks that a positive's cosine, lowered by a margin, stay above a negative's."""

    def call(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> Terms:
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


@register("generalized_triplet", objectives.GeneralizedTriplet)
class GeneralizedTripletLoss(Objective):
    """Distances are squared, between unit vectors. Centres are learned or running averages."""

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        learned = self.options.centers == "learned"
        self.vectors = add_directions(self, embeddings_shape[-1], trainable=learned)

    def call(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> Terms:
        options, directions = self.options, unit(embeddings)
        targets = tf.one_hot(labels, self.classes)
        centers = unit(self._centers(directions, targets), axis=0)
        distances = 2 - 2 * directions @ centers
        own = tf.reduce_sum(targets * distances, axis=1, keepdims=True)
        others = distances + _FARTHER_THAN_ANY * targets
        if 0 < options.top_k < self.classes:
            others = -tf.math.top_k(-others, options.top_k).values
        too_far, violations = own > options.target_margin, options.margin + own - others
        triplet = mean_where(too_far & (violations > 0), violations)
        terms = {"objective": options.triplet_weight * triplet}
        if options.center_weight:
            terms["center"] = options.center_weight * mean_where(too_far, own)
        if options.between_weight:
            terms["between"] = -options.between_weight * self._mean_separation(centers)
        return terms

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return VALIDATION_SCALE * self.cosines(embeddings)

    def cosines(self, embeddings: tf.Tensor) -> tf.Tensor:
        return unit(embeddings) @ unit(self.vectors, axis=0)

    def _centers(self, directions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """Returns `[size, classes]`. Averaged centres first move towards this batch's segments."""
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
