"""Runs a segment network on several choices and orders of a clip's segments."""

from dataclasses import replace

import tensorflow as tf

from tfspk.artifacts.stored import StoredModel
from tfspk.config import encoders
from tfspk.exporting.networks import KerasNetwork, restore_task
from tfspk.exporting.weights import read_weights
from tfspk.models.encoders.segments import choose_views
from tfspk.models.layers import context
from tfspk.runtime.embedder import Embedder
from tfspk.tasks.base import Tensors


def with_views(embedder: Embedder, stored: StoredModel, views: int) -> Embedder:
    """Gives `probabilities`, the mean over the views.

    An export's own graph has one view, so the network is made again from the weights.
    """
    task = restore_task(stored.card, *read_weights(stored))
    assert isinstance(task.params.encoder, encoders.Senot)
    count, table = choose_views(views, task.params.encoder.segments)

    def averaged(inputs: tf.Tensor, lengths: tf.Tensor) -> Tensors:
        features = task.model.features(inputs, lengths)

        def probabilities(chosen: tf.Tensor) -> tf.Tensor:
            with context.using(view=(count, chosen)):
                return task.outputs(task.model.embed(*features))["probabilities"]

        # One after another, so that ten views take the memory of one.
        each = tf.map_fn(
            probabilities, tf.constant(table), fn_output_signature=tf.float32, parallel_iterations=1
        )
        return {"probabilities": tf.reduce_mean(each, axis=0)}

    return replace(embedder, network=KerasNetwork(averaged))
