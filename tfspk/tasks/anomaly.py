"""Anomaly detection with an auto-encoder that is told which id it should be hearing."""

import tensorflow as tf

from tfspk.models.ensemble import Nodes
from tfspk.models.layers.dropout import random_like
from tfspk.models.layers.masking import time_mean
from tfspk.objectives import Objective, Progress
from tfspk.objectives.reconstruction import Reconstruction
from tfspk.tasks.base import Task, Tensors


class Anomaly(Task):
    """Each window gets its true id and itself as the target, or a wrong id and a constant.

    The anomaly score is the mean absolute error under the id that the clip should have.
    """

    exports_objective = True

    def make_objective(self) -> Objective:
        sizes, options = self.model.sizes, self.params.objective
        objective = Reconstruction(options, self.card.classes, sizes["windows"], name="objective")
        objective(tf.zeros([1, 1, sizes["frames"]]), tf.zeros([1, 1], tf.int32))
        return objective

    def outputs(self, nodes: Nodes, **extra_inputs: tf.Tensor) -> Tensors:
        codes, counts, taps = nodes.encoded
        rebuilt = self.objective(codes, extra_inputs["id"][:, tf.newaxis], counts)
        errors = tf.reduce_mean(tf.abs(rebuilt - taps["windows"]), axis=-1)
        return super().outputs(nodes) | {"anomaly_score": time_mean(errors, counts)[:, 0]}

    def terms(self, nodes: Nodes, labels: tf.Tensor, progress: Progress) -> Tensors:
        (codes, counts, taps), options = nodes.encoded, self.objective.options
        own, classes = labels[:, tf.newaxis], self.card.classes
        coin, die = (
            random_like(codes[..., 0], tf.random.stateless_uniform, stream)
            for stream in ("match", "wrong id")
        )
        matches = coin < (options.match_probability if options.conditioned else 1.0)
        wrong = (own + 1 + tf.cast(die * (classes - 1), tf.int32)) % classes
        rebuilt = self.objective(codes, tf.where(matches, own, wrong), counts, training=True)
        targets = tf.where(matches[..., tf.newaxis], taps["windows"], options.non_match_target)
        errors = tf.reduce_mean(tf.abs(rebuilt - targets), axis=-1)
        # Both are means over all windows, so neither divides by a count that can be zero.
        terms = {
            "match": tf.where(matches, errors, 0.0),
            "non_match": tf.where(matches, 0.0, errors),
        }
        if (logits := self.objective.logits(tf.cast(codes, tf.float32))) is not None:
            hits = tf.one_hot(own, classes) * tf.nn.log_softmax(logits)
            terms["id"] = -options.classifier_weight * tf.reduce_sum(hits, axis=-1)
        return {name: time_mean(term, counts)[:, 0] for name, term in terms.items()}

    def plain_loss(self, nodes: Nodes, labels: tf.Tensor) -> tf.Tensor:
        return self.outputs(nodes, id=labels)["anomaly_score"]
