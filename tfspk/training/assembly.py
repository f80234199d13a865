"""Builds the parts that a training step needs, for the trainer and for the rate finder."""

import math
from dataclasses import dataclass, replace

import tensorflow as tf

from tfspk.pipeline.batches import TrainingBatches
from tfspk.tasks.base import Task
from tfspk.tasks.table import build_task
from tfspk.training.data import TrainingData
from tfspk.training.fine_tuning import freeze, load_weights, with_whole_ranks
from tfspk.training.request import require_even_shares
from tfspk.training.start import Start
from tfspk.training.step import TrainStep
from tfspk.training.strategy import make_strategy

_SEGMENTS_MEASURED = 256


@dataclass(frozen=True)
class Assembly:
    data: TrainingData
    strategy: tf.distribute.Strategy
    task: Task
    batches: TrainingBatches
    step: TrainStep


def assemble(data: TrainingData, start: Start | None, replicas: int | None) -> Assembly:
    """The weights are `start`'s where they fit, and otherwise fresh."""
    strategy = make_strategy(replicas)
    require_even_shares(data.card.params, strategy.num_replicas_in_sync)
    weights, source = start.read_weights() if start else (None, "")
    params = with_whole_ranks(data.card.params, weights)
    data = replace(data, card=replace(data.card, params=params))
    batches = TrainingBatches(data.train, params, data.card.inputs.width(params))
    with strategy.scope():
        task = build_task(data.card, params.train.precision)
    if params.features.standardize:
        _measure_features(task, batches)
    if start is not None and weights is not None:
        load_weights(task, data.card, start.card, weights, source)
    step = TrainStep(params, task, batches, strategy, freeze(task, params))
    return Assembly(data, strategy, task, batches, step)


def _measure_features(task: Task, batches: TrainingBatches) -> None:
    """Sets the standardisation from the first batches. Stored weights then replace it."""
    count = math.ceil(_SEGMENTS_MEASURED / task.params.train.batch_size)
    with batches.own_errors():
        task.model.standardize.adapt(
            task.model.processed(batch["inputs"], batch.get("lengths"))
            for batch in batches.dataset().take(count)
        )
