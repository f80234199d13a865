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
    """The task with these weights, in float32 on one device. An export may lack the objective."""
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
        """Runs it untraced, which is quicker for a few clips unless a layer loops over frames."""
        return _run_on_arrays(self._function.python_function, inputs, lengths, **extra)

    def traced(self, inputs: NDArray, **extra: NDArray) -> tf.types.experimental.ConcreteFunction:
        specs = [tf.TensorSpec([None, None, *inputs.shape[2:]]), tf.TensorSpec([None], tf.int32)]
        extra_specs = {
            name: tf.TensorSpec([None, *array.shape[1:]], array.dtype)
            for name, array in extra.items()
        }
        return self._function.get_concrete_function(*specs, **extra_specs)

    def __call__(
        self, inputs: NDArray[np.float32], lengths: NDArray[np.int32], **extra: NDArray
    ) -> Outputs:
        return _run_on_arrays(self.traced(inputs, **extra), inputs, lengths, **extra)


class SavedNetwork(ExportedNetwork):
    """A SavedModel export, run through its signatures."""

    def __init__(self, path: Path, card: Card) -> None:
        super().__init__(path, card)
        with self.loading():
            self._loaded = tf.saved_model.load(str(path))

    def __call__(
        self, inputs: NDArray[np.float32], lengths: NDArray[np.int32], **extra: NDArray
    ) -> Outputs:
        takes = self.card.inputs
        is_usual_input = takes.feature_width is not None or takes.is_waveform(inputs.shape)
        signature = "with_lengths" if is_usual_input else "from_features"
        return self._run(signature, inputs, lengths=lengths, **extra)

    def unpadded(self, inputs: NDArray[np.float32], **extra: NDArray) -> Outputs:
        return self._run("serving_default", inputs, **extra)

    def _run(self, signature: str, inputs: NDArray[np.float32], **others: NDArray) -> Outputs:
        arrays = {self.input_name(inputs): inputs, **others}
        return _run_on_arrays(self._loaded.signatures[signature], **arrays)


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


def _run_on_arrays(function: Callable[..., Tensors], *arrays: NDArray, **named: NDArray) -> Outputs:
    tensors, named_tensors = tf.nest.map_structure(tf.constant, (arrays, named))
    return {name: output.numpy() for name, output in function(*tensors, **named_tensors).items()}
