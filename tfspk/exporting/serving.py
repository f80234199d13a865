"""The signatures of an export: the functions that it offers, and their inputs."""

from typing import TypeAlias

import tensorflow as tf

from tfspk.artifacts.card import Card
from tfspk.exporting import silence
from tfspk.models.layers import context
from tfspk.models.layers.context import Converter
from tfspk.models.layers.masking import Lengths, fill_padding
from tfspk.tasks.base import Task, Tensors

Function: TypeAlias = tf.types.experimental.PolymorphicFunction
Signature: TypeAlias = tf.types.experimental.ConcreteFunction


def signatures(task: Task) -> dict[str, Signature]:
    """`serving_default`, `with_lengths` and, for a model that takes waveforms, `from_features`."""
    usual, lengths = usual_input(task.card), tf.TensorSpec([None], tf.int32, name="lengths")
    offered = {"serving_default": [usual], "with_lengths": [usual, lengths]}
    if task.card.inputs.feature_width is None:
        offered["from_features"] = [features_input(task.card), lengths]
    return {name: serving(task, *specs).get_concrete_function() for name, specs in offered.items()}


def usual_input(card: Card, batch: int | None = None) -> tf.TensorSpec:
    """`waveform`, or `features` for a model that was trained on stored ones."""
    if card.inputs.feature_width is not None:
        return features_input(card, batch)
    return tf.TensorSpec([batch, None, *card.inputs.waveform_shape], name="waveform")


def features_input(card: Card, batch: int | None = None) -> tf.TensorSpec:
    return tf.TensorSpec([batch, None, card.inputs.width(card.params)], name="features")


def serving(task: Task, *specs: tf.TensorSpec, converter: Converter | None = None) -> Function:
    """The model as a function of the inputs, then optionally `lengths`, then the task's extras.

    It cuts out digital silence where `silence.is_needed`, except for ONNX: see `clip_by_clip`.
    """
    params, batch = task.params, specs[0].shape[0]
    specs += tuple(tf.TensorSpec([batch], tf.int32, name=name) for name in params.task.extra_inputs)

    def serve(inputs: tf.Tensor, *others: tf.Tensor) -> Tensors:
        named = {spec.name: value for spec, value in zip(specs[1:], others, strict=True)}
        minimum = params.encoder.min_frames
        if task.card.inputs.is_waveform(inputs.shape):
            minimum = params.frontend.samples_for(minimum)
        lengths = named.pop("lengths", None)
        if silence.is_needed(task.card) and converter != "onnx":
            inputs, lengths = silence.cut(inputs, lengths, task.card)
        with context.using(portable=True, converter=converter):
            nodes = task.model(*_padded_to(minimum, inputs, lengths))
            return task.outputs(nodes, **named)

    return tf.function(serve, input_signature=specs, autograph=False)


def _padded_to(minimum: int, inputs: tf.Tensor, lengths: Lengths) -> tuple[tf.Tensor, Lengths]:
    """Pads an input that is too short for the network with zeros, so that a server never fails."""
    size = tf.shape(inputs)[1]
    paddings = [[0, 0], [0, tf.maximum(minimum - size, 0)], [0, 0]][: inputs.shape.rank]
    # The reshape tells the converters which sizes are still fixed.
    shape = [inputs.shape[0] or tf.shape(inputs)[0], tf.maximum(size, minimum), *inputs.shape[2:]]
    padded = tf.reshape(tf.pad(fill_padding(inputs, lengths), paddings), shape)
    return padded, None if lengths is None else tf.maximum(tf.minimum(lengths, size), minimum)
