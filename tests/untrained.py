"""Small untrained tasks whose weights are shaken, since zero biases and unit gains hide faults."""

import numpy as np

from tests.tiny import TINY
from tfspk.artifacts.card import Card
from tfspk.config import load_params
from tfspk.config.inputs import Inputs
from tfspk.tasks import build_task


def untrained_task(inputs=None, **sections):
    """`TINY` with these sections in place of its own."""
    task = build_task(Card(load_params(TINY | sections), ("a", "b", "c"), inputs or Inputs()))
    random = np.random.default_rng(0)
    for name, weight in task.weights.items():
        if name.endswith(("variance", "deviation")):
            weight.assign(random.uniform(0.5, 2, weight.shape))
        else:
            weight.assign(weight.numpy() + random.normal(0, 0.1, weight.shape))
    return task
