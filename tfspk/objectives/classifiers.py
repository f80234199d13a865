"""Losses that compare a segment with a vector for each class."""

import keras
import tensorflow as tf

from tfspk.config import objectives
from tfspk.config.registry import register
from tfspk.models.layers.base import project
from tfspk.objectives.base import Objective, Progress, Terms
from tfspk.objectives.geometry import add_angle, multiply_angle, norm, subtract_angle, unit

# Adam moves an element by about the learning rate a step, so elements of this size let a vector
# turn within tens of steps. Glorot's size depends on the class count, and is too large for few.
_ELEMENT_DEVIATION = 0.02
_SQUARED_DISTANCE_OFFSET = 1e-4  # It bounds the energy of two class vectors that coincide.
_RAMP_REMAINDER = 1e-3


def ramp_share(ramp: tuple[float, float] | None, progress: Progress) -> tf.Tensor:
    """How much of a margin applies: 0 before the ramp, 1 after it, and 1 - 0.001^t across it."""
    if ramp is None:
        return tf.constant(1.0)
    start, end = ramp
    across = tf.clip_by_value((progress.share - start) / ((end - start) or 1.0), 0.0, 1.0)
    return tf.where(progress.share >= end, 1.0, 1 - _RAMP_REMAINDER**across)


def add_directions(
    objective: Objective, size: int | None, sub_centers: int = 1, trainable: bool = True
) -> keras.Variable:
    """Gives an objective class vectors of which only the direction counts."""
    shape = (size, objective.classes)
    return objective.add_weight(
        name="class_vectors",
        shape=shape if sub_centers == 1 else (sub_centers, *shape),
        initializer=keras.initializers.RandomNormal(stddev=_ELEMENT_DEVIATION),
        trainable=trainable,
    )


class ClassifierLoss(Objective):
    """Adds the ring loss and the minimum hyperspherical energy (MHE) to a subclass's loss."""

    vectors: keras.Variable  # `[size, classes]` or `[sub_centers, size, classes]`.

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        if self.options.ring_weight:
            start = keras.initializers.Constant(self.options.ring_radius)
            self.radius = self.add_weight(name="ring_radius", shape=(), initializer=start)

    def call(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> Terms:
        terms = {"objective": self.row_losses(embeddings, labels, progress)}
        if self.options.ring_weight:
            excess = norm(embeddings)[:, 0] - self.radius
            terms["ring"] = self.options.ring_weight * tf.square(excess)
        if self.options.mhe_weight:
            terms["mhe"] = self.options.mhe_weight * self._energies(labels)
        return terms

    def row_losses(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> tf.Tensor:
        """The main term, `[batch]`."""
        raise NotImplementedError

    def cosines(self, embeddings: tf.Tensor) -> tf.Tensor:
        cosines = unit(embeddings) @ unit(self.vectors, axis=-2)
        return cosines if cosines.shape.rank == 2 else tf.reduce_max(cosines, axis=0)

    def is_target(self, labels: tf.Tensor) -> tf.Tensor:
        """Boolean `[batch, classes]`."""
        return labels[:, tf.newaxis] == tf.range(self.classes, dtype=labels.dtype)

    def _energies(self, labels: tf.Tensor) -> tf.Tensor:
        """The mean inverse squared distance from each row's class to the other classes."""
        directions = unit(self.vectors, axis=-2)
        if directions.shape.rank == 3:
            directions = unit(tf.reduce_mean(directions, axis=0), axis=0)
        cosines = tf.matmul(tf.gather(directions, labels, axis=1), directions, transpose_a=True)
        energies = 1 / (2 - 2 * cosines + _SQUARED_DISTANCE_OFFSET)
        energies = tf.where(self.is_target(labels), 0.0, energies)
        return tf.reduce_sum(energies, axis=1) / max(1, self.classes - 1)


@register("softmax", objectives.Softmax)
class SoftmaxLoss(ClassifierLoss):
    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        shape = (embeddings_shape[-1], self.classes)
        self.vectors = self.add_weight(name="class_vectors", shape=shape)
        self.biases = self.add_weight(name="class_biases", shape=shape[1:], initializer="zeros")
        super().build(embeddings_shape)

    def row_losses(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> tf.Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, self.logits(embeddings))

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return tf.matmul(embeddings, self.vectors) + self.biases


class MarginLoss(ClassifierLoss):
    """Softmax over cosines, with a margin against the target class."""

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        self.vectors = add_directions(self, embeddings_shape[-1], self.options.sub_centers)
        super().build(embeddings_shape)

    def target_score(self, cosines: tf.Tensor, progress: Progress) -> tf.Tensor:
        """The target's cosine, lowered by the margin."""
        raise NotImplementedError

    def nontarget_scores(
        self, cosines: tf.Tensor, is_target: tf.Tensor, progress: Progress
    ) -> tf.Tensor:
        """The other classes' scores, `[batch, classes]`. The target's entry is not used."""
        return cosines

    def row_losses(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> tf.Tensor:
        cosines, is_target = self.cosines(embeddings), self.is_target(labels)
        plain = tf.reduce_sum(tf.where(is_target, cosines, 0.0), axis=1, keepdims=True)
        weight = self._lambda(progress.step)
        target = (weight * plain + self.target_score(plain, progress)) / (1 + weight)
        scores = tf.where(is_target, target, self.nontarget_scores(cosines, is_target, progress))
        logits = self._scale(embeddings) * scores
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return self._scale(embeddings) * self.cosines(embeddings)

    def _scale(self, embeddings: tf.Tensor) -> tf.Tensor | float:
        return self.options.scale or norm(embeddings)

    def _lambda(self, step: tf.Tensor) -> tf.Tensor:
        decay = (1 + self.options.lambda_gamma * step) ** -self.options.lambda_power
        return tf.maximum(self.options.lambda_base * decay, self.options.lambda_min)


@register("a_softmax", objectives.ASoftmax)
class ASoftmaxLoss(MarginLoss):
    """Multiplies the target's angle (SphereFace; Liu et al., 2017)."""

    def target_score(self, cosines: tf.Tensor, progress: Progress) -> tf.Tensor:
        return multiply_angle(cosines, self.options.margin)


@register("am_softmax", objectives.AmSoftmax)
class AmSoftmaxLoss(MarginLoss):
    """Subtracts from the target's cosine (Wang et al., 2018).

    With `top_k`, the nearest other classes get a margin in their favour (Zhao et al., 2021).
    """

    def lowered(self, cosines: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        return cosines - margin

    def raised(self, cosines: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        return cosines + margin

    def target_score(self, cosines: tf.Tensor, progress: Progress) -> tf.Tensor:
        share = ramp_share(self.options.margin_ramp, progress)
        return self.lowered(cosines, share * self.options.margin)

    def nontarget_scores(
        self, cosines: tf.Tensor, is_target: tf.Tensor, progress: Progress
    ) -> tf.Tensor:
        count = min(self.options.top_k, self.classes - 1)
        if not count:
            return cosines
        last = tf.math.top_k(tf.where(is_target, -2.0, cosines), count).values[:, -1:]
        margin = ramp_share(self.options.margin_ramp, progress) * self.options.top_k_margin
        return tf.where(cosines >= last, self.raised(cosines, margin), cosines)


@register("aam_softmax", objectives.AamSoftmax)
class AamSoftmaxLoss(AmSoftmaxLoss):
    """Adds to the target's angle (ArcFace; Deng et al., 2019)."""

    def lowered(self, cosines: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        return add_angle(cosines, margin)

    def raised(self, cosines: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        return subtract_angle(cosines, margin)


@register("sphereface2", objectives.SphereFace2)
class SphereFace2Loss(ClassifierLoss):
    """One binary loss for each class (Wen et al., 2022; for speakers, Han et al., 2023)."""

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        self.vectors = add_directions(self, embeddings_shape[-1], self.options.sub_centers)
        self.bias = self.add_weight(name="bias", shape=(), initializer="zeros")
        super().build(embeddings_shape)

    def row_losses(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> tf.Tensor:
        options, cosines = self.options, self.cosines(embeddings)
        is_target = self.is_target(labels)
        margin = options.margin * ramp_share(options.margin_ramp, progress)
        if options.margin_type == "aam":
            lowered, raised = add_angle(cosines, margin), subtract_angle(cosines, margin)
            scores = self._spread(tf.where(is_target, lowered, raised))
        else:
            scores = self._spread(cosines) + tf.where(is_target, -margin, margin)
        logits = options.scale * scores + self.bias
        weights = tf.where(is_target, options.target_weight, 1 - options.target_weight)
        return tf.reduce_sum(weights * tf.nn.softplus(tf.where(is_target, -logits, logits)), axis=1)

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return self.options.scale * self.cosines(embeddings)

    def _spread(self, cosines: tf.Tensor) -> tf.Tensor:
        """The cosines of other classes lie near 0, and this curve moves them towards -1."""
        return 2 * tf.nn.relu((cosines + 1) / 2) ** self.options.power - 1


@register("sigmoid", objectives.Sigmoid)
class SigmoidLoss(Objective):
    """Takes `[batch, size]` or `[batch, frames, size]`, and multi-hot `[batch, classes]` labels.

    The loss is the mean over classes: `[batch]` or `[batch, frames]`.
    """

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        shape = (embeddings_shape[-1], self.classes)
        small = keras.initializers.RandomNormal(0, 0.01)
        self.vectors = self.add_weight(name="class_vectors", shape=shape, initializer=small)
        self.biases = self.add_weight(name="class_biases", shape=shape[1:], initializer="zeros")

    def call(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> Terms:
        logits = self.logits(embeddings)
        targets = labels if logits.shape.rank == 2 else labels[:, tf.newaxis]
        # This is -log(sigmoid(z)) for a true label, and -log(1 - sigmoid(z)) for any other.
        losses = tf.nn.softplus(logits) - targets * logits
        losses *= 1 + (self.options.positive_weight - 1) * targets
        return {"objective": tf.reduce_mean(losses, axis=-1)}

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return project(embeddings, tf.convert_to_tensor(self.vectors)) + self.biases
