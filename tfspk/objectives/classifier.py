"""What the losses over class vectors share: the vectors, and the ring and MHE terms."""

import keras
import tensorflow as tf

from tfspk.objectives.base import Objective, Progress
from tfspk.objectives.geometry import norm, unit

# Adam moves an element by about the learning rate a step, so elements of this size let a vector
# turn within tens of steps. Glorot's size depends on the class count, and is too large for few.
_ELEMENT_DEVIATION = 0.02
_SQUARED_DISTANCE_OFFSET = 1e-4  # Bounds the energy of two class vectors that coincide.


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


class Classifier(Objective):
    """Subclasses make `vectors`, `[size, classes]` or `[sub_centers, size, classes]`."""

    vectors: keras.Variable

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        if self.options.ring_weight:
            start = keras.initializers.Constant(self.options.ring_radius)
            self.radius = self.add_weight(name="ring_radius", shape=(), initializer=start)

    def call(
        self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress
    ) -> dict[str, tf.Tensor]:
        terms = {"objective": self.row_losses(embeddings, labels, progress)}
        if self.options.ring_weight:
            gaps = norm(embeddings)[:, 0] - self.radius
            terms["ring"] = self.options.ring_weight * tf.square(gaps)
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
