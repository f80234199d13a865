"""Closed-set classification: one label a clip."""

import tensorflow as tf

from tfspk.models.ensemble import Nodes
from tfspk.tasks.base import Task, Tensors


class Classify(Task):
    exports_objective = True

    def outputs(self, nodes: Nodes, **extra_inputs: tf.Tensor) -> Tensors:
        logits = self.objective.logits(nodes.vectors["output"])
        return super().outputs(nodes) | {"logits": logits, "probabilities": tf.nn.softmax(logits)}
