"""Softmax over cosines, with a margin against the target class."""

import tensorflow as tf

from tfspk.objectives.base import Progress
from tfspk.objectives.classifier import Classifier, add_directions
from tfspk.objectives.geometry import add_angle, multiply_angle, norm, ramp_share, subtract_angle


class MarginSoftmax(Classifier):
    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        self.vectors = add_directions(self, embeddings_shape[-1], self.options.sub_centers)
        super().build(embeddings_shape)

    def target_score(self, cosines: tf.Tensor, progress: Progress) -> tf.Tensor:
        """The target's cosine, lowered by the margin."""
        raise NotImplementedError

    def rival_scores(
        self, cosines: tf.Tensor, is_target: tf.Tensor, progress: Progress
    ) -> tf.Tensor:
        """`[batch, classes]`; the target's entry is not used."""
        return cosines

    def row_losses(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> tf.Tensor:
        cosines, is_target = self.cosines(embeddings), self.is_target(labels)
        plain = tf.reduce_sum(tf.where(is_target, cosines, 0.0), axis=1, keepdims=True)
        blend = self._lambda(progress.step)
        target = (blend * plain + self.target_score(plain, progress)) / (1 + blend)
        scores = tf.where(is_target, target, self.rival_scores(cosines, is_target, progress))
        logits = self._scale(embeddings) * scores
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return self._scale(embeddings) * self.cosines(embeddings)

    def _scale(self, embeddings: tf.Tensor) -> tf.Tensor | float:
        return self.options.scale or norm(embeddings)

    def _lambda(self, step: tf.Tensor) -> tf.Tensor:
        decay = (1 + self.options.lambda_gamma * step) ** -self.options.lambda_power
        return tf.maximum(self.options.lambda_base * decay, self.options.lambda_min)


class ASoftmax(MarginSoftmax):
    """Multiplies the target's angle (SphereFace; Liu et al., 2017)."""

    def target_score(self, cosines: tf.Tensor, progress: Progress) -> tf.Tensor:
        return multiply_angle(cosines, self.options.margin)


class AmSoftmax(MarginSoftmax):
    """Subtracts from the target's cosine (Wang et al., 2018).

    With `top_k`, the nearest rivals get a margin in their favour (Zhao et al., 2021).
    """

    def lowered(self, cosines: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        return cosines - margin

    def raised(self, cosines: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        return cosines + margin

    def target_score(self, cosines: tf.Tensor, progress: Progress) -> tf.Tensor:
        share = ramp_share(self.options.margin_ramp, progress)
        return self.lowered(cosines, share * self.options.margin)

    def rival_scores(
        self, cosines: tf.Tensor, is_target: tf.Tensor, progress: Progress
    ) -> tf.Tensor:
        count = min(self.options.top_k, self.classes - 1)
        if not count:
            return cosines
        last = tf.math.top_k(tf.where(is_target, -2.0, cosines), count).values[:, -1:]
        margin = ramp_share(self.options.margin_ramp, progress) * self.options.top_k_margin
        return tf.where(cosines >= last, self.raised(cosines, margin), cosines)


class AamSoftmax(AmSoftmax):
    """Adds to the target's angle (ArcFace; Deng et al., 2019)."""

    def lowered(self, cosines: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        return add_angle(cosines, margin)

    def raised(self, cosines: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        return subtract_angle(cosines, margin)
