"""Writes a converted model as an ordinary SavedModel export."""

from pathlib import Path

from tfspk.artifacts.card import Card
from tfspk.exporting.export import write_checked
from tfspk.exporting.weights import assign
from tfspk.importing.mapping import Converted
from tfspk.tasks import build_task
from tfspk.tasks.base import Task


def as_task(model: Converted) -> Task:
    """It has no labels: the published classifier is left behind."""
    task = build_task(Card(model.params, labels=()).with_weights(model.weights))
    assign(task.exported_weights, model.weights, model.params.description)
    return task


def store(model: Converted, output: Path) -> None:
    write_checked(as_task(model), output)
