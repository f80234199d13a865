"""Writes a SavedModel, and proves that it equals the run before it takes its place."""

from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfspk.base.errors import UserError
from tfspk.base.files import replacing
from tfspk.experiment.card import Card
from tfspk.experiment.run import RunFolder
from tfspk.experiment.source import EXPORT_CARD, StoredModel, export_versions, is_export
from tfspk.experiment.tensors import as_tree
from tfspk.inference.extraction import with_node
from tfspk.inference.networks import SavedNetwork, restore_task
from tfspk.inference.parity import compare_at_several_lengths
from tfspk.inference.serving import signatures
from tfspk.tasks.base import Task


@dataclass(frozen=True)
class Exported:
    """`difference` is the largest found from the run, relative to the embedding's largest value."""

    path: Path
    source: str
    card: Card
    difference: float


def export(stored: StoredModel, output: Path | None = None, node: str | None = None) -> Exported:
    """`output` defaults to the next numbered folder in the run's `export/`."""
    card = with_node(stored.card, node)
    output = output or _next_version(stored)
    if output.exists() and not is_export(output) and (output.is_file() or any(output.iterdir())):
        raise UserError(f"{output} exists and is not an export. Give --output a new folder.")
    weights, source = stored.read_weights()
    task = restore_task(card, weights, source)
    with replacing(output.resolve()) as scratch:
        _save(task, scratch)
        saved = SavedNetwork(scratch, card)
        difference = compare_at_several_lengths(task, saved.unpadded, saved)
    return Exported(output, source, card, difference)


def _next_version(stored: StoredModel) -> Path:
    if stored.is_export:
        raise UserError(f"{stored.path} is an export already. Give --output for another.")
    folder = RunFolder(stored.path).exports
    return folder / str(max((int(each.name) for each in export_versions(folder)), default=0) + 1)


def _save(task: Task, folder: Path) -> None:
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
