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
    """For embeddings of `size` values, which hold those of `members` networks side by side."""
    objective, own = build_part(options, classes), size // members
    objective.build((None, own))
    if not all(layer.built for layer in objective._flatten_layers()):
        with keras.StatelessScope():  # A sub-layer makes its weights when first called.
            objective(tf.eye(4, own), tf.range(4) // 2 % classes, Progress(*tf.zeros(2)))
    return objective if members == 1 else MeanOverMembers(objective, members)
