"""Short ways to train the tiny recipe and to read what it left behind."""

import json

import numpy as np
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tfspk
from tests.tiny import TINY
from tfspk.config import load_params
from tfspk.restoring.weights import checkpoints_in, read_arrays
from tfspk.training.data import DataSources, open_data
from tfspk.training.distributed.cluster import Devices
from tfspk.training.distributed.strategy import make_strategy
from tfspk.training.initial_model import open_initial_model
from tfspk.training.step import StepSettings, assemble

# Everything random or stateful that a resumed run has to pick up again.
RANDOMISED = {
    "embedding.dropout": 0.3,
    "frontend.dither": 1.0,
    "augment.noise_probability": 0.5,
    "augment.time_masks": 1,
    "schedule.type": "cosine",
}


def train(run, data, overrides=(), **options):
    return tfspk.train(TINY, data, run=run, overrides=overrides, **options)


def assembled(data, overrides=(), replicas=1, init_from=None):
    params = load_params(TINY, overrides)
    opened = open_data(params, DataSources.of(data))
    step = assemble(opened, open_initial_model(init_from), make_strategy(Devices(replicas)))
    step.start_at(0)
    return step


def take_steps(train_step, count, rate=0.01, loss_scale=1.0):
    """The figures of each step."""
    results = [train_step(StepSettings(step, 1.0, rate, 0.9, loss_scale)) for step in range(count)]
    assert all(result.applied for result in results)
    return [result.figures for result in results]


def losses_of(train_step, count, **options):
    return [figures["loss"] for figures in take_steps(train_step, count, **options)]


def weights_of(train_step):
    return {name: weight.numpy() for name, weight in train_step.task.weights.items()}


def newest_tensors(run):
    """The weights and the optimizer's state in a run's last checkpoint."""
    return tensors_at(run, checkpoints_in(run / "checkpoints", "recent")[0][0])


def tensors_at(run, step):
    prefix = next(prefix for at, prefix in checkpoints_in(run / "checkpoints") if at == step)
    return {name: value for name, value in read_arrays(prefix).items() if "/" in name}


def assert_identical(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


def history_of(run):
    """Without the one figure that depends on the clock."""
    lines = [json.loads(line) for line in (run / "history.jsonl").read_text().splitlines()]
    return [{k: v for k, v in line.items() if k != "segments_per_second"} for line in lines]


def events_of(run, name):
    """As TensorBoard loads them."""
    events = EventAccumulator(str(run / "tensorboard" / name), {"tensors": 0})
    return events.Reload()


def curve(run, name, tag):
    events = events_of(run, name).Tensors(tag)
    return [(event.step, float(tf.make_ndarray(event.tensor_proto))) for event in events]


def flags_for(run, data, overrides=()):
    """The arguments of `tfspk-train`, with the tiny recipe in a file beside the run."""
    recipe = data.parent / "tiny.json"
    recipe.write_text(json.dumps(TINY))
    changes = [f"--set={key}={json.dumps(value)}" for key, value in dict(overrides).items()]
    return ["--params", str(recipe), "--data", str(data), "--run", str(run), *changes]
