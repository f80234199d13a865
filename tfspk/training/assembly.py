"""Builds the parts that a training step needs, for the trainer and for the rate finder."""

import math
from dataclasses import dataclass, replace

import tensorflow as tf

from tfspk.pipeline.batches import TrainingBatches
from tfspk.tasks import build_task
from tfspk.tasks.base import Task
from tfspk.training.data import TrainingData
from tfspk.training.fine_tuning import freeze, load_weights, with_whole_ranks
from tfspk.training.request import require_even_shares
from tfspk.training.start import Start
from tfspk.training.step import TrainStep

_SEGMENTS_MEASURED = 256


@dataclass(frozen=True)
class Assembly:
    data: TrainingData
    strategy: tf.distribute.Strategy
    task: Task
    batches: TrainingBatches
    step: TrainStep


def assemble(data: TrainingData, start: Start | None, strategy: tf.distribute.Strategy) -> Assembly:
    """The weights are `start`'s where they fit, and otherwise fresh."""
    data = with_ranks_settled(data, start)
    params = data.card.params
    require_even_shares(params, strategy.num_replicas_in_sync)
    with strategy.scope():
        task = build_task(data.card, params.train.precision)
    width, targets = data.card.inputs.width(params), task.targets_of(data.train)
    batches = TrainingBatches(data.train, params, width, targets, data.service)
    _measure_features(task, batches)
    if start is not None:
        load_weights(task, data.card, start.card, *start.read_weights())
    step = TrainStep(params, task, batches, strategy, freeze(task, params))
    return Assembly(data, strategy, task, batches, step)


def with_ranks_settled(data: TrainingData, start: Start | None) -> TrainingData:
    if all(rank >= 1 for rank in data.card.params.low_rank.values()):
        return data
    params = with_whole_ranks(data.card.params, start.read_weights()[0] if start else None)
    return replace(data, card=replace(data.card, params=params))


def _measure_features(task: Task, batches: TrainingBatches) -> None:
    """Sets any standardisation from the first batches. Stored weights then replace it."""
    if task.model.standardize is None:
        return
    count = math.ceil(_SEGMENTS_MEASURED / task.params.train.batch_size)
    with batches.own_errors():
        task.model.standardize.adapt(
            task.model.processed(batch["inputs"], batch.get("lengths"))
            for batch in batches.dataset().take(count)
        )
