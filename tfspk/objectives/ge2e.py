"""Losses that classify each segment among the centroids of its batch's speakers."""

import keras
import tensorflow as tf

from tfspk.objectives.base import Objective, Progress
from tfspk.objectives.geometry import mean_where, unit

VALIDATION_SCALE = 20.0

_SCALE_FLOOR = 1e-6
_RULED_OUT = -1e9


class CentroidSoftmax(Objective):
    """Learns the cosines' scale. The papers also learn a bias, which a softmax cancels."""

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        start = keras.initializers.Constant(self.options.initial_scale)
        self.scale = self.add_weight(name="scale", shape=(), initializer=start)

    def positive_scale(self) -> tf.Tensor:
        return tf.maximum(self.scale, _SCALE_FLOOR)


class Ge2e(CentroidSoftmax):
    def call(
        self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress
    ) -> dict[str, tf.Tensor]:
        return {"objective": _ge2e_rows(embeddings, labels, self.positive_scale())}


class AngularPrototypical(CentroidSoftmax):
    """A speaker's first segment is its query, and the rest its prototype (Chung et al., 2020)."""

    def call(
        self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress
    ) -> dict[str, tf.Tensor]:
        same = labels[:, tf.newaxis] == labels
        is_query = _is_first(same)
        prototypes = tf.cast(same & ~is_query, tf.float32) @ embeddings
        cosines = tf.matmul(unit(embeddings), unit(prototypes), transpose_b=True)
        losses = _speaker_softmax(self.positive_scale() * cosines, same)
        return {"objective": mean_where(is_query, losses)}


def ge2e_loss(embeddings: tf.Tensor, scale: tf.Tensor | float = VALIDATION_SCALE) -> tf.Tensor:
    """The generalised end-to-end softmax loss (Wan et al., 2018) of each segment.

    Maps `[speakers, segments, size]` to `[speakers, segments]`. A segment's own centroid leaves
    it out, so a speaker needs 2 or more segments.
    """
    shape = tf.shape(embeddings)
    labels = tf.range(shape[0] * shape[1]) // shape[1]
    losses = _ge2e_rows(tf.reshape(embeddings, [-1, shape[2]]), labels, scale)
    return tf.reshape(losses, shape[:2])


def _ge2e_rows(embeddings: tf.Tensor, labels: tf.Tensor, scale: tf.Tensor | float) -> tf.Tensor:
    directions, same = unit(embeddings), labels[:, tf.newaxis] == labels
    sums = tf.cast(same, tf.float32) @ directions
    own = tf.reduce_sum(directions * unit(sums - directions), axis=1, keepdims=True)
    cosines = tf.where(same, own, tf.matmul(directions, unit(sums), transpose_b=True))
    return _speaker_softmax(scale * cosines, same)


def _speaker_softmax(logits: tf.Tensor, same: tf.Tensor) -> tf.Tensor:
    """Cross-entropy from `[batch, batch]` scores of each row against each row's speaker.

    Only a speaker's first column counts, which keeps shapes fixed however many speakers there are.
    """
    logits = tf.where(_is_first(same), logits, _RULED_OUT)
    target = tf.reduce_max(tf.where(same, logits, _RULED_OUT), axis=1)
    return tf.reduce_logsumexp(logits, axis=1) - target


def _is_first(same: tf.Tensor) -> tf.Tensor:
    """`[batch]`: true where no earlier row has this row's speaker."""
    rows = tf.range(tf.shape(same)[0])
    return ~tf.reduce_any(same & (rows < rows[:, tf.newaxis]), axis=1)
