"""A task joins a model to its objective. It defines the loss, the metrics and the outputs."""

from tfspk.artifacts.card import Card
from tfspk.config import tasks as options
from tfspk.tasks.base import Task
from tfspk.tasks.closed_set import AnomalyTask, ClassifyTask, TagTask
from tfspk.tasks.distill import DistillTask

__all__ = ["Task", "build_task"]

_TASKS: dict[type, type[Task]] = {
    options.Speaker: Task,
    options.Distill: DistillTask,
    options.Classify: ClassifyTask,
    options.Tag: TagTask,
    options.Anomaly: AnomalyTask,
}


def build_task(card: Card, precision: str = "float32") -> Task:
    """Builds the task that the card names, with fresh weights that depend on the seed alone."""
    return _TASKS[type(card.params.task)](card, precision)
