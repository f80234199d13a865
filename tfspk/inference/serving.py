"""The functions that an export offers."""

import tensorflow as tf

from tfspk.models.layers import context
from tfspk.models.layers.masking import Lengths, fill_padding
from tfspk.tasks.base import Task, Tensors

Signature = tf.types.experimental.ConcreteFunction


def signatures(task: Task) -> dict[str, Signature]:
    """`serving_default`, `with_lengths` and, for a model that takes waveforms, `from_features`."""
    takes = task.card.inputs
    features = tf.TensorSpec([None, None, takes.width(task.params)], name="features")
    waveform = tf.TensorSpec([None, None, *takes.waveform_shape], name="waveform")
    lengths = tf.TensorSpec([None], tf.int32, name="lengths")
    usual = waveform if takes.feature_width is None else features
    offered = {"serving_default": [usual], "with_lengths": [usual, lengths]}
    if takes.feature_width is None:
        offered["from_features"] = [features, lengths]
    return {name: signature(task, *specs) for name, specs in offered.items()}


def signature(task: Task, *specs: tf.TensorSpec) -> Signature:
    """The model as a function of the inputs, then optionally `lengths`, then the task's extras."""
    params, batch = task.params, specs[0].shape[0]
    specs += tuple(tf.TensorSpec([batch], tf.int32, name=name) for name in task.extra_inputs)

    def serve(inputs: tf.Tensor, *others: tf.Tensor) -> Tensors:
        named = {spec.name: value for spec, value in zip(specs[1:], others, strict=True)}
        least = params.encoder.min_frames
        if task.card.inputs.is_waveform(inputs.shape):
            least = params.frontend.samples_for(least)
        with context.using(portable=True):
            nodes = task.model(*_at_least(least, inputs, named.pop("lengths", None)))
            return task.outputs(nodes, **named)

    return tf.function(serve, input_signature=specs, autograph=False).get_concrete_function()


def _at_least(least: int, inputs: tf.Tensor, lengths: Lengths) -> tuple[tf.Tensor, Lengths]:
    """Zeros make up an input that is too short for the network, so that a server never fails."""
    size = tf.shape(inputs)[1]
    paddings = [[0, 0], [0, tf.maximum(least - size, 0)], [0, 0]][: inputs.shape.rank]
    padded = tf.ensure_shape(tf.pad(fill_padding(inputs, lengths), paddings), inputs.shape)
    return padded, None if lengths is None else tf.maximum(tf.minimum(lengths, size), least)
