"""SphereFace2: one binary classification for each class, in place of a softmax."""

import tensorflow as tf

from tfspk.objectives.base import Progress
from tfspk.objectives.classifier import Classifier, add_directions
from tfspk.objectives.geometry import add_angle, ramp_share, subtract_angle


class SphereFace2(Classifier):
    """Wen et al., 2022, in the form that Han et al., 2023, use for speakers."""

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        self.vectors = add_directions(self, embeddings_shape[-1], self.options.sub_centers)
        self.bias = self.add_weight(name="bias", shape=(), initializer="zeros")
        super().build(embeddings_shape)

    def row_losses(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> tf.Tensor:
        options, cosines = self.options, self.cosines(embeddings)
        is_target = self.is_target(labels)
        margin = options.margin * ramp_share(options.margin_ramp, progress)
        if options.margin_type == "aam":
            turned = tf.where(
                is_target, add_angle(cosines, margin), subtract_angle(cosines, margin)
            )
            scores = self._spread(turned)
        else:
            scores = self._spread(cosines) + tf.where(is_target, -margin, margin)
        logits = options.scale * scores + self.bias
        weights = tf.where(is_target, options.target_weight, 1 - options.target_weight)
        return tf.reduce_sum(weights * tf.nn.softplus(tf.where(is_target, -logits, logits)), axis=1)

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor:
        return self.options.scale * self.cosines(embeddings)

    def _spread(self, cosines: tf.Tensor) -> tf.Tensor:
        """Rivals' cosines crowd around 0; this curve moves them towards -1."""
        return 2 * tf.nn.relu((cosines + 1) / 2) ** self.options.power - 1
