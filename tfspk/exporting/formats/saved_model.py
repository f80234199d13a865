"""TensorFlow's SavedModel: a folder, and the only format that keeps the weights by name."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import EXPORT_CARD
from tfspk.base.errors import UserError
from tfspk.exporting.formats.base import ExportedNetwork
from tfspk.exporting.serving import signatures
from tfspk.exporting.weights import as_tree
from tfspk.runtime.batching import Outputs
from tfspk.tasks.base import Task


def write(task: Task, folder: Path) -> None:
    # A bare module tracks each variable once, where Keras's own export stores it twice.
    root = tf.Module()
    root.weights = as_tree(task.exported_weights)
    try:
        tf.saved_model.save(root, str(folder), signatures(task))
    except tf.errors.OpError as error:
        raise UserError(f"Cannot write the export: {error.message}") from error
    task.card.write(folder / EXPORT_CARD)
    if gpu_only := [name for name in operations_in(folder) if "cudnn" in name.lower()]:
        raise RuntimeError(f"The export holds operations that need a GPU: {gpu_only}")


def operations_in(folder: Path) -> set[str]:
    graph = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    inner = [node for function in graph.library.function for node in function.node_def]
    return {node.op for node in [*graph.node, *inner]}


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
        found = self._loaded.signatures[signature](**tensors)
        return {name: value.numpy() for name, value in found.items()}
