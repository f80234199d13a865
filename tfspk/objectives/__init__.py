"""Objectives: losses, with the weights that only training needs."""

import keras
import tensorflow as tf

from tfspk.config.objectives import ObjectiveOptions
from tfspk.config.registry import build_part
from tfspk.objectives import classifiers, metric, reconstruction  # noqa: F401 (to register them)
from tfspk.objectives.base import MeanOverMembers, Objective, Progress

__all__ = ["Objective", "Progress", "build_objective"]


def build_objective(
    options: ObjectiveOptions, size: int, classes: int, members: int = 1
) -> Objective:
    """Builds a loss for embeddings of `size` values, from `members` networks side by side."""
    objective, member_size = build_part(options, classes), size // members
    objective.build((None, member_size))
    if not all(layer.built for layer in objective._flatten_layers()):
        with keras.StatelessScope():  # A sub-layer makes its weights when first called.
            objective(tf.eye(4, member_size), tf.range(4) // 2 % classes, Progress(*tf.zeros(2)))
    return objective if members == 1 else MeanOverMembers(objective, members)
