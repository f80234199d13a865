"""The tasks over a fixed set of labels: classifying, tagging and finding anomalies."""

import tensorflow as tf
from numpy.typing import NDArray

from tfspk.corpus import Corpus
from tfspk.models.layers.dropout import random_like
from tfspk.models.layers.masking import time_mean
from tfspk.models.speaker import Nodes
from tfspk.objectives import Objective, Progress
from tfspk.objectives.reconstruction import ReconstructionLoss
from tfspk.tasks.base import Task, Tensors


class ClassifyTask(Task):
    """Gives each clip one label."""

    exports_objective = True

    def outputs(self, nodes: Nodes, **extra_inputs: tf.Tensor) -> Tensors:
        logits = self.objective.logits(nodes.vectors["output"])
        return super().outputs(nodes) | {"logits": logits, "probabilities": tf.nn.softmax(logits)}


class TagTask(Task):
    """Says which speakers are in a clip, as spknet does.

    Labels are multi-hot `[batch, classes]`. With `per_frame`, every frame but padding is scored.
    """

    exports_objective = True

    def targets_of(self, corpus: Corpus) -> dict[str, NDArray]:
        if corpus.tags is not None and corpus.label_names == self.card.labels:
            return {"labels": corpus.tags}  # It stays boolean, since it can be very large.
        return super().targets_of(corpus)

    def outputs(self, nodes: Nodes, **extra_inputs: tf.Tensor) -> Tensors:
        return super().outputs(nodes) | {"probabilities": self._probabilities(nodes)}

    def terms(self, nodes: Nodes, labels: tf.Tensor, progress: Progress) -> Tensors:
        terms = self.objective(self._scored(nodes), tf.cast(labels, tf.float32), progress)
        return {name: self._per_clip(term, nodes) for name, term in terms.items()}

    def plain_loss(self, nodes: Nodes, labels: tf.Tensor) -> tf.Tensor:
        return self.terms(nodes, labels, Progress(*tf.unstack(tf.zeros(2))))["objective"]

    def correct(self, nodes: Nodes, labels: tf.Tensor) -> tf.Tensor:
        """`[batch]`: 1 where every true label is ranked above every other."""
        probabilities, true = self._probabilities(nodes), tf.cast(labels, tf.bool)
        weakest_true = tf.reduce_min(tf.where(true, probabilities, 2.0), axis=-1)
        strongest_false = tf.reduce_max(tf.where(true, -1.0, probabilities), axis=-1)
        return tf.cast(weakest_true > strongest_false, tf.float32)

    def _probabilities(self, nodes: Nodes) -> tf.Tensor:
        return self._per_clip(tf.sigmoid(self.objective.logits(self._scored(nodes))), nodes)

    def _scored(self, nodes: Nodes) -> tf.Tensor:
        frames = tf.cast(nodes.encoded.frames, tf.float32)
        return frames if self.options.per_frame else nodes.vectors["output"]

    def _per_clip(self, values: tf.Tensor, nodes: Nodes) -> tf.Tensor:
        return time_mean(values, nodes.encoded.lengths)[:, 0] if self.options.per_frame else values


class AnomalyTask(Task):
    """An auto-encoder that is conditioned on the machine's id.

    Given the true id, it learns to reconstruct a window, and given a wrong id, to output a
    constant. The anomaly score is the mean absolute error under the true id.
    """

    exports_objective = True

    def make_objective(self) -> Objective:
        sizes, options, classes = self.model.sizes, self.params.objective, self.card.classes
        objective = ReconstructionLoss(options, classes, sizes["windows"], name="objective")
        objective(tf.zeros([1, 1, sizes["frames"]]), tf.zeros([1, 1], tf.int32))
        return objective

    def outputs(self, nodes: Nodes, **extra_inputs: tf.Tensor) -> Tensors:
        codes, counts, taps = nodes.encoded
        decoded = self.objective(codes, extra_inputs["id"][:, tf.newaxis], counts)
        errors = tf.reduce_mean(tf.abs(decoded - taps["windows"]), axis=-1)
        return super().outputs(nodes) | {"anomaly_score": time_mean(errors, counts)[:, 0]}

    def terms(self, nodes: Nodes, labels: tf.Tensor, progress: Progress) -> Tensors:
        (codes, counts, taps), options = nodes.encoded, self.objective.options
        true_ids, classes = labels[:, tf.newaxis], self.card.classes
        match_draws = random_like(codes[..., 0], "uniform", "match")
        id_draws = random_like(codes[..., 0], "uniform", "wrong id")
        matches = match_draws < (options.match_probability if options.conditioned else 1.0)
        wrong = (true_ids + 1 + tf.cast(id_draws * (classes - 1), tf.int32)) % classes
        decoded = self.objective(codes, tf.where(matches, true_ids, wrong), counts, training=True)
        targets = tf.where(matches[..., tf.newaxis], taps["windows"], options.non_match_target)
        errors = tf.reduce_mean(tf.abs(decoded - targets), axis=-1)
        # Both are means over all windows, so neither divides by a count that can be zero.
        terms = {
            "match": tf.where(matches, errors, 0.0),
            "non_match": tf.where(matches, 0.0, errors),
        }
        logits = self.objective.logits(tf.cast(codes, tf.float32))
        if logits is not None:
            log_probabilities = tf.one_hot(true_ids, classes) * tf.nn.log_softmax(logits)
            terms["id"] = -options.classifier_weight * tf.reduce_sum(log_probabilities, axis=-1)
        return {name: time_mean(term, counts)[:, 0] for name, term in terms.items()}

    def plain_loss(self, nodes: Nodes, labels: tf.Tensor) -> tf.Tensor:
        return self.outputs(nodes, id=labels)["anomaly_score"]
