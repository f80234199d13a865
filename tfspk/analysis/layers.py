"""A network's layers, with their shapes, weights and multiply-adds."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tfspk.models.weights import layers_of, local_path, named_weights
from tfspk.tasks.base import Task

FRAMES = 200


@dataclass(frozen=True)
class Block:
    """`output` leaves out the batch. `weights` includes the stored statistics."""

    name: str
    output: tuple[int, ...]
    weights: int
    trainable: int
    multiply_adds: int


def blocks_of(task: Task) -> list[Block]:
    """The model's layers two levels deep, as run on `FRAMES` frames.

    Multiply-adds are those with a kernel, as in the published counts: no front end, no
    normalisation and no attention products.
    """
    frames = max(FRAMES, task.params.encoder.min_frames)
    with _recording(task.model) as calls:
        task.model(tf.zeros([2, frames, task.card.inputs.width(task.params)]))
    weights = named_weights(task.model)
    counts: dict[str, Counter[str]] = {}
    for name, weight in weights.items():
        size = math.prod(weight.shape)
        counts.setdefault(_block(name.rpartition("/")[0]), Counter()).update(
            weights=size, trainable=size * weight.trainable
        )
    outputs = {}
    for layer, shape in calls:
        name = local_path(layer.path)
        if name == _block(name) or _block(name) not in outputs:
            outputs[_block(name)] = shape
        if _block(name) in counts and _has_kernel(layer):
            kernels = sum(math.prod(each.shape) for each in layer.weights if len(each.shape) > 1)
            counts[_block(name)]["multiply_adds"] += kernels * math.prod(shape[:-1])
    return [
        Block(
            name, outputs.get(name, ()), each["weights"], each["trainable"], each["multiply_adds"]
        )
        for name in [*(name for name in outputs if name in counts), *(counts.keys() - outputs)]
        for each in [counts[name]]
    ]


def _block(path: str) -> str:
    return "/".join(path.split("/")[:2])


def _has_kernel(layer: keras.layers.Layer) -> bool:
    """A recurrent layer counts for its cell, which it may run without calling."""
    is_cell = hasattr(layer, "state_size") and not isinstance(layer, keras.layers.RNN)
    return isinstance(layer, keras.layers.RNN) or (hasattr(layer, "kernel") and not is_cell)


@contextmanager
def _recording(model: keras.Model) -> Iterator[list[tuple[keras.layers.Layer, tuple[int, ...]]]]:
    """Notes each layer's call and the shape of its first output, without the batch."""
    calls = []

    def watch(layer: keras.layers.Layer) -> None:
        original = layer.call

        def call(*arguments: Any, **keywords: Any) -> Any:
            outputs = original(*arguments, **keywords)
            calls.append((layer, tuple(tf.nest.flatten(outputs)[0].shape[1:])))
            return outputs

        vars(layer)["call"] = call

    layers = layers_of(model)
    for layer in layers:
        watch(layer)
    try:
        yield calls
    finally:
        for layer in layers:
            del vars(layer)["call"]
