"""Starts a new head where training would take it, so that its gradients do not wreck the model."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfspk.corpus import Corpus
from tfspk.corpus.speeds import at_speed
from tfspk.embedding.embedder import Outputs
from tfspk.scoring.backend import unit_length
from tfspk.scoring.speakers import group_means
from tfspk.training.step import TrainStep

log = logging.getLogger(__name__)

_CLASS_VECTORS = "objective/class_vectors"
_CROPS_IN_ALL, _MOST_CROPS_A_CLASS = 1500, 16
_SPREAD = 0.2  # Of the random start that stays, to part a class's sub-centres.


def start_from_class_means(
    step: TrainStep, corpus: Corpus, embed: Callable[[Corpus], Outputs]
) -> None:
    """Turns each class vector that was not loaded towards its class's mean embedding."""
    task, params = step.task, step.task.params
    if _CLASS_VECTORS not in task.weights or _CLASS_VECTORS in step.loaded or not task.card.labels:
        return
    log.info("Starting the head from the mean embeddings of the %s.", params.task.label_noun)
    each = int(np.clip(_CROPS_IN_ALL // task.card.classes, 1, _MOST_CROPS_A_CLASS))
    spread = [rows[:: -(-len(rows) // each)] for rows in corpus.rows_by_label()]
    some, means = corpus.select(np.sort(np.concatenate(spread))), []
    longest = 2 * corpus.length_of(params.data.max_frames, params)
    for speed in params.augment.class_speeds[: params.classes_per_label]:
        sped = at_speed(some, speed)
        outputs = embed(replace(sped, lengths=np.minimum(sped.lengths, longest)))["output"]
        outputs = np.sum(np.split(outputs, len(task.model.members), 1), 0)  # They share the head.
        means.append(group_means(unit_length(np.nan_to_num(outputs)), some.labels)[0])
    vectors = task.weights[_CLASS_VECTORS]
    start = vectors.numpy()
    directions = unit_length(np.concatenate(means)).T * np.linalg.norm(start, axis=-2).mean()
    vectors.assign(directions + _SPREAD * (start.ndim > 2) * start)
