"""A model with its objective: what it learns from a batch, and what it gives once trained."""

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
    """With fresh weights, which depend on the seed alone."""
    return _TASKS[type(card.params.task)](card, precision)
