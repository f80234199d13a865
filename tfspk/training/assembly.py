"""Builds the parts that a training step needs, for the trainer and for the rate finder."""

from dataclasses import dataclass, replace

import tensorflow as tf

from tfspk.experiment.source import StoredModel
from tfspk.pipeline.batches import TrainingBatches
from tfspk.training.data import TrainingData
from tfspk.training.fine_tuning import freeze, load_weights, with_whole_ranks
from tfspk.training.learner import Learner
from tfspk.training.request import require_even_shares
from tfspk.training.step import TrainStep
from tfspk.training.strategy import make_strategy


@dataclass(frozen=True)
class Assembly:
    data: TrainingData
    strategy: tf.distribute.Strategy
    learner: Learner
    batches: TrainingBatches
    step: TrainStep


def assemble(data: TrainingData, start: StoredModel | None, replicas: int | None) -> Assembly:
    """The weights are `start`'s where they fit, and otherwise fresh."""
    strategy = make_strategy(replicas)
    require_even_shares(data.card.params, strategy.num_replicas_in_sync)
    weights, source = start.read_weights() if start else (None, "")
    params = with_whole_ranks(data.card.params, weights)
    data = replace(data, card=replace(data.card, params=params))
    batches = TrainingBatches(data.train, params)
    with strategy.scope():
        learner = Learner(data.card, params.train.precision)
    if start is not None and weights is not None:
        load_weights(learner, data.card, start.card, weights, source)
    step = TrainStep(params, learner, batches, strategy, freeze(learner, params))
    return Assembly(data, strategy, learner, batches, step)
