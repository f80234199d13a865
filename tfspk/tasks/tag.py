"""Multi-label classification, as in spknet: which speakers are in a clip."""

import tensorflow as tf

from tfspk.config import tasks
from tfspk.models.ensemble import Nodes
from tfspk.models.layers.masking import time_mean
from tfspk.objectives import Progress
from tfspk.tasks.base import Task, Tensors


class Tag(Task):
    """Labels are multi-hot `[batch, classes]`. With `per_frame`, every real frame is scored."""

    exports_objective = True

    def outputs(self, nodes: Nodes, **extra_inputs: tf.Tensor) -> Tensors:
        return super().outputs(nodes) | {"probabilities": self._probabilities(nodes)}

    def terms(self, nodes: Nodes, labels: tf.Tensor, progress: Progress) -> Tensors:
        terms = self.objective(self._scored(nodes), labels, progress)
        return {name: self._per_clip(term, nodes) for name, term in terms.items()}

    def plain_loss(self, nodes: Nodes, labels: tf.Tensor) -> tf.Tensor:
        return self.terms(nodes, labels, Progress(*tf.unstack(tf.zeros(2))))["objective"]

    def correct(self, nodes: Nodes, labels: tf.Tensor) -> tf.Tensor:
        """1 where every true label is ranked above every other."""
        probabilities = self._probabilities(nodes)
        weakest_true = tf.reduce_min(tf.where(labels > 0, probabilities, 2.0), axis=-1)
        strongest_false = tf.reduce_max(tf.where(labels > 0, -1.0, probabilities), axis=-1)
        return tf.cast(weakest_true > strongest_false, tf.float32)

    def _probabilities(self, nodes: Nodes) -> tf.Tensor:
        return self._per_clip(tf.sigmoid(self.objective.logits(self._scored(nodes))), nodes)

    def _scored(self, nodes: Nodes) -> tf.Tensor:
        frames = tf.cast(nodes.encoded.frames, tf.float32)
        return frames if self._per_frame else nodes.vectors["output"]

    def _per_clip(self, values: tf.Tensor, nodes: Nodes) -> tf.Tensor:
        return time_mean(values, nodes.encoded.lengths)[:, 0] if self._per_frame else values

    @property
    def _per_frame(self) -> bool:
        return isinstance(self.params.task, tasks.Tag) and self.params.task.per_frame
