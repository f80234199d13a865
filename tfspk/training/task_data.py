"""What each task asks of its data. It is apart from `tfspk.tasks`, which imports TensorFlow."""

import logging
from typing import Any

import numpy as np

from tfspk.config import Params, tasks
from tfspk.corpus import Corpus, is_anomalous
from tfspk.preparation.pairs import pair_up

log = logging.getLogger(__name__)


class TaskData:
    """The rules for most tasks: every clip is one example, and has one label."""

    needs_teacher = False
    labels_in_an_example = 1

    def __init__(self, options: Any) -> None:
        self.options = options

    def usable(self, corpus: Corpus) -> Corpus:
        """The clips that may be trained or validated on."""
        if corpus.tags is not None:
            raise corpus.error("has several labels a clip.", "Use a recipe with task.type tag.")
        return corpus

    def with_training_labels(self, corpus: Corpus) -> Corpus:
        corpus.require_speakers(2)
        return corpus

    def examples(self, corpus: Corpus, seed: int) -> Corpus:
        """The corpus in the form that the model takes, such as pairs of clips for a tagger."""
        return corpus


class DistillData(TaskData):
    """A student learns from its teacher, so labels are optional."""

    needs_teacher = True

    def with_training_labels(self, corpus: Corpus) -> Corpus:
        uses_labels = self.options.label_weight and len(corpus.label_names) >= 2
        return super().with_training_labels(corpus) if uses_labels else corpus.unlabelled()


class TagData(TaskData):
    """A tagger learns from multi-label data, or from pairs of an ordinary corpus's clips."""

    labels_in_an_example = 2

    def usable(self, corpus: Corpus) -> Corpus:
        return corpus

    def examples(self, corpus: Corpus, seed: int) -> Corpus:
        count = self.options.pairs_per_clip * len(corpus)
        return pair_up(corpus, count, seed) if corpus.tags is None else corpus


class AnomalyData(TaskData):
    """An anomaly detector learns from normal clips alone."""

    def usable(self, corpus: Corpus) -> Corpus:
        anomalous = np.fromiter(map(is_anomalous, super().usable(corpus).ids), bool)
        if anomalous.all():
            problem = "holds only anomalies, and training needs normal clips."
            raise corpus.error(problem, code="not_enough_data")
        if count := anomalous.sum():
            log.info("Left out the %d clips of %s named as anomalies.", count, corpus.name)
        return corpus.select(~anomalous)


def task_data(params: Params) -> TaskData:
    rules = {tasks.Distill: DistillData, tasks.Tag: TagData, tasks.Anomaly: AnomalyData}
    return rules.get(type(params.task), TaskData)(params.task)
