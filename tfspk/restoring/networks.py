"""The networks that TensorFlow runs on NumPy batches: Keras layers, or a SavedModel's graph."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.embedding.embedder import Embedder, Outputs
from tfspk.embedding.runtimes import LIGHT_NETWORKS, ExportedNetwork
from tfspk.models.layers import context
from tfspk.restoring.weights import Arrays, assign, read_weights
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

    def eagerly(
        self, inputs: NDArray[np.float32], lengths: NDArray[np.int32], **extra: NDArray
    ) -> Outputs:
        """For a few clips, which take less time than tracing, unless a layer loops over frames."""
        tensors = tf.nest.map_structure(tf.constant, (inputs, lengths, extra))
        return _as_arrays(self._function.python_function(*tensors[:2], **tensors[2]))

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


class SavedNetwork(ExportedNetwork):
    def __init__(self, path: Path, card: Card) -> None:
        super().__init__(path, card)
        with self.loading():
            self._loaded = tf.saved_model.load(str(path))

    def __call__(
        self, inputs: NDArray[np.float32], lengths: NDArray[np.int32], **extra: NDArray
    ) -> Outputs:
        takes = self.card.inputs
        usual = takes.feature_width is not None or takes.is_waveform(inputs.shape)
        signature = "with_lengths" if usual else "from_features"
        return self._run(signature, inputs, lengths=lengths, **extra)

    def unpadded(self, inputs: NDArray[np.float32], **extra: NDArray) -> Outputs:
        return self._run("serving_default", inputs, **extra)

    def _run(self, signature: str, inputs: NDArray[np.float32], **others: NDArray) -> Outputs:
        tensors = tf.nest.map_structure(tf.constant, {self.input_name(inputs): inputs, **others})
        return _as_arrays(self._loaded.signatures[signature](**tensors))


def embedder_for(stored: StoredModel, node: str | None = None, views: int = 1) -> Embedder:
    """A SavedModel runs its own graph. Otherwise, or at another node, Keras runs the weights."""
    card = stored.card_at(node)
    on_gpu = context.gpu_kernels()
    if stored.is_export and stored.light_graph is None and card == stored.card and views == 1:
        return Embedder(card, SavedNetwork(stored.path, card), on_gpu=on_gpu)
    task = restore_task(card, *read_weights(stored))
    network = KerasNetwork.of(task) if views == 1 else KerasNetwork(task.over_views(views))
    return Embedder(task.card, network, on_gpu=on_gpu)


def keras_model(stored: StoredModel) -> keras.Model:
    """A fresh copy of the network: `model(inputs, lengths).vectors` has every node, by name."""
    stored.require_weights("A Keras model")
    return restore_task(stored.card, *read_weights(stored)).model


def open_export(stored: StoredModel) -> ExportedNetwork:
    """An export in its own runtime."""
    if stored.light_graph is None:
        return SavedNetwork(stored.path, stored.card)
    kind, path = stored.light_graph
    return LIGHT_NETWORKS[kind](path, stored.card)


def _as_arrays(tensors: Tensors) -> Outputs:
    return {name: value.numpy() for name, value in tensors.items()}
