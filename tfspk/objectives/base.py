"""What every objective takes and returns."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

from tfspk.config.objectives import ObjectiveOptions

Terms = dict[str, tf.Tensor]  # The terms of a loss, by name.


class Progress(NamedTuple):
    """The steps taken so far, and the fraction of the run's budget used, as float32 scalars."""

    step: tf.Tensor
    share: tf.Tensor


class Objective(keras.layers.Layer):
    """A training loss, with the weights that only training needs. It works in float32.

    An objective whose options say `compares_segments` is given the global batch, grouped by
    speaker. Any other is given one replica's share, and must treat each row on its own or
    average over rows, so that the replicas' mean is the loss of the global batch.

    Weights that hold a vector for each class are named `class_*` and have the class as their
    last axis, so that fine-tuning can tell that they belong to the speakers.
    """

    settings_base: ClassVar[type] = ObjectiveOptions

    def __init__(self, options: Any, classes: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.options, self.classes = options, classes

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        pass

    def call(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> Terms:
        """Returns the terms to add up. The main one is called "objective".

        It takes `[batch, size]` and int32 `[batch]`. Each term is `[batch]` or a scalar.
        """
        raise NotImplementedError

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor | None:
        """`[batch, classes]` scores with no margin, or None where there are no class vectors.

        Accuracy and the validation loss are computed from these.
        """
        return None

    def cosines(self, embeddings: tf.Tensor) -> tf.Tensor | None:
        """`[batch, classes]` cosines to the class vectors, or None where there are none."""
        return None


class MeanOverMembers(Objective):
    """An ensemble's objective: one loss, with one set of weights, on each member's embedding."""

    def __init__(self, shared: Objective, members: int) -> None:
        super().__init__(shared.options, shared.classes, name="members")
        self.shared, self.members = shared, members

    def call(self, embeddings: tf.Tensor, labels: tf.Tensor, progress: Progress) -> Terms:
        return self._mean(lambda part: dict(self.shared(part, labels, progress)), embeddings)

    def logits(self, embeddings: tf.Tensor) -> tf.Tensor | None:
        return self._mean(self.shared.logits, embeddings)

    def cosines(self, embeddings: tf.Tensor) -> tf.Tensor | None:
        return self._mean(self.shared.cosines, embeddings)

    def _mean(self, function: Callable[[tf.Tensor], Any], joined: tf.Tensor) -> Any:
        found = [function(part) for part in tf.split(joined, self.members, axis=-1)]
        if found[0] is None:
            return None
        return tf.nest.map_structure(lambda *values: tf.add_n(values) / len(values), *found)
