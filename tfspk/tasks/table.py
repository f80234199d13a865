"""The tasks, by their options."""

from tfspk.artifacts.card import Card
from tfspk.config import tasks as options
from tfspk.tasks.anomaly import Anomaly
from tfspk.tasks.base import Task
from tfspk.tasks.classify import Classify
from tfspk.tasks.tag import Tag

TASKS: dict[type, type[Task]] = {
    options.Speaker: Task,
    options.Classify: Classify,
    options.Tag: Tag,
    options.Anomaly: Anomaly,
}


def task_class(card: Card) -> type[Task]:
    return TASKS[type(card.params.task)]


def build_task(card: Card, precision: str = "float32") -> Task:
    """With fresh weights, which depend on the seed alone."""
    return task_class(card)(card, precision)
