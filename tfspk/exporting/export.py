"""Writes an export, and proves that it equals the run before it takes its place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.base.files import replacing
from tfspk.exporting.formats import onnx, saved_model, sherpa, tflite
from tfspk.exporting.networks import restore_task
from tfspk.exporting.parity import INT8_TOLERANCE, TOLERANCE, compare_at_several_lengths
from tfspk.exporting.plan import ExportPlan
from tfspk.exporting.weights import read_weights
from tfspk.runtime.embedder import with_node
from tfspk.tasks.base import Task

WRITERS: dict[str, Callable[..., None]] = {
    "savedmodel": saved_model.write,
    "onnx": onnx.write,
    "sherpa": sherpa.write,
    "tflite": tflite.write,
}


@dataclass(frozen=True)
class Exported:
    """`difference` is the largest found from the run, relative to the output's largest value."""

    source: str
    card: Card
    difference: float


def export(plan: ExportPlan, node: str | None = None) -> Exported:
    card = with_node(plan.stored.card, node)
    weights, source = read_weights(plan.stored)
    task = restore_task(card, weights, source)
    return Exported(source, task.card, write_checked(task, plan.path, plan.format, plan.int8))


def write_checked(task: Task, path: Path, chosen: str = "savedmodel", int8: bool = False) -> float:
    """Returns the largest difference. If anything fails, whatever was at `path` stays."""
    write = partial(WRITERS[chosen], int8=True) if int8 else WRITERS[chosen]
    with replacing(path) as scratch:
        write(task, scratch)
        written = StoredModel.open(scratch)
        return compare_at_several_lengths(task, written, INT8_TOLERANCE if int8 else TOLERANCE)
