"""Ways to run a model on NumPy batches: as Keras layers, or as an export's own graph."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.exporting.formats.base import ExportedNetwork
from tfspk.exporting.formats.onnx import OnnxNetwork
from tfspk.exporting.formats.saved_model import SavedNetwork
from tfspk.exporting.formats.tflite import TfliteNetwork
from tfspk.exporting.weights import Arrays, assign, read_weights
from tfspk.models.layers import context
from tfspk.runtime.batching import Outputs, frames_per_batch
from tfspk.runtime.embedder import Embedder, with_node
from tfspk.tasks import build_task
from tfspk.tasks.base import Task, Tensors


def restore_task(card: Card, weights: Arrays, source: object) -> Task:
    """In float32 on one device, however it was trained. An export may lack the objective."""
    task = build_task(card.with_weights(weights))
    has_objective = any(name.startswith("objective/") for name in weights)
    assign(task.weights if has_objective else task.exported_weights, weights, source)
    return task


class KerasNetwork:
    """Runs a function of (inputs, lengths, **extra), traced once for all lengths."""

    def __init__(self, function: Callable[..., Tensors]) -> None:
        self._function = tf.function(function, autograph=False)

    @classmethod
    def of(cls, task: Task) -> "KerasNetwork":
        return cls(
            lambda inputs, lengths, **extra: task.outputs(task.model(inputs, lengths), **extra)
        )

    def traced(self, inputs: NDArray, **extra: NDArray) -> tf.types.experimental.ConcreteFunction:
        others = {
            name: tf.TensorSpec([None, *each.shape[1:]], each.dtype) for name, each in extra.items()
        }
        return self._function.get_concrete_function(
            tf.TensorSpec([None, None, *inputs.shape[2:]]),
            tf.TensorSpec([None], tf.int32),
            **others,
        )

    def __call__(
        self, inputs: NDArray[np.float32], lengths: NDArray[np.int32], **extra: NDArray
    ) -> Outputs:
        tensors = tf.nest.map_structure(tf.constant, (inputs, lengths, extra))
        return _as_arrays(self.traced(inputs, **extra)(*tensors[:2], **tensors[2]))


def embedder_for(stored: StoredModel, node: str | None = None) -> Embedder:
    """An export runs its own graph, unless another node is asked for."""
    card = with_node(stored.card, node)
    frames = frames_per_batch(card.params, context.gpu_kernels())
    if stored.is_export and card == stored.card:
        return Embedder(card, open_export(stored), batch_frames=frames)
    stored.require_weights("--node")
    task = restore_task(card, *read_weights(stored))
    return Embedder(task.card, KerasNetwork.of(task), batch_frames=frames)


def open_export(stored: StoredModel) -> ExportedNetwork:
    """An export in its own runtime."""
    runtimes = {None: SavedNetwork, "onnx": OnnxNetwork, "tflite": TfliteNetwork}
    return runtimes[stored.file_kind](stored.path, stored.card)


def _as_arrays(tensors: Tensors) -> Outputs:
    return {name: value.numpy() for name, value in tensors.items()}
