"""What each system must do on the one trainer: resume, run on replicas, be measured and export."""

import csv
import json

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfspk
from tfspk.artifacts.card import Card
from tfspk.cli import evaluate, export
from tfspk.config import load_params
from tfspk.config.inputs import Inputs
from tfspk.models.layers import context
from tfspk.objectives import Progress
from tfspk.tasks import build_task
from tfspk.training.run_folder import RunFolder

BRIEF = {
    "optimizer.learning_rate": 0.01,
    "train.batch_size": 8,
    "train.steps_per_epoch": 10,
    "train.max_epochs": 2,
    "train.summary_steps": 5,
    "train.xla": False,
}


def train_in_two_goes(recipe, data, run, overrides):
    """On two replicas: one epoch, then a resume for the second."""
    for epochs in (1, 2):
        settings = BRIEF | overrides | {"train.max_epochs": epochs}
        tfspk.train(recipe, data, run=run, overrides=settings, replicas=2)
    return run


def check_it_learned(run, tags):
    """The history and TensorBoard both hold the two goes, and TensorBoard these `tags`."""
    first, second = RunFolder(run).read_history()
    assert (first["step"], second["step"]) == (10, 20)
    assert second["train_loss"] < first["train_loss"]
    train, valid = (
        EventAccumulator(str(run / "tensorboard" / side), {"tensors": 0}).Reload()
        for side in ("train", "validation")
    )
    for tag in ["loss", *tags]:
        assert [event.step for event in train.Tensors(tag)] == [5, 10, 15, 20]
    shown = tf.make_ndarray(valid.Tensors("loss")[-1].tensor_proto)
    assert shown == pytest.approx(second["valid_loss"])


def check_one_go_on_one_replica_agrees(run, recipe, data, other, overrides):
    tfspk.train(recipe, data, run=other, overrides=BRIEF | overrides)
    for found, expected in zip(*(RunFolder(x).read_history() for x in (run, other)), strict=True):
        for key in ("train_loss", "valid_loss"):
            assert found[key] == pytest.approx(expected[key], rel=2e-3)


def evaluated(model, data, table, capsys):
    """What `tfspk-evaluate` prints as JSON, and the rows that it writes to `table`."""
    capsys.readouterr()
    assert evaluate.main([str(model), str(data), "--json", "--output", str(table)]) == 0
    with table.open(encoding="utf-8-sig", newline="") as file:
        return json.loads(capsys.readouterr().out), list(csv.DictReader(file))


def served(run):
    """Exports a run. Returns its default signature, on arrays, loaded by TensorFlow alone."""
    assert export.main([str(run)]) == 0
    loaded = tf.saved_model.load(str(run / "export" / "1"))

    def call(**arrays):
        tensors = {name: tf.constant(array) for name, array in arrays.items()}
        outputs = loaded.signatures["serving_default"](**tensors)
        return {name: value.numpy() for name, value in outputs.items()}

    return call


def shaken_task(recipe, overrides, labels, width):
    """A task on features, with no weight left at zero or one."""
    task = build_task(Card(load_params(recipe, overrides), tuple(labels), Inputs(width)))
    random = np.random.default_rng(0)
    for weight in task.weights.values():
        weight.assign(weight.numpy() + random.uniform(-0.3, 0.4, weight.shape))
    return task


def training_terms(task, inputs, labels, lengths=None):
    """The loss terms of a batch of features, and the gradients of their sum."""
    batch = {"inputs": tf.constant(inputs, tf.float32), "labels": tf.constant(labels)}
    if lengths is not None:
        batch["lengths"] = tf.constant(lengths, tf.int32)
    keys = tf.reshape(tf.range(2 * len(inputs), dtype=tf.int64), [-1, 2])
    with tf.GradientTape() as tape, context.using(keys=keys):
        terms, _ = task.losses(task.prepare(batch), Progress(tf.zeros([]), tf.zeros([])))
        total = sum(terms.values())
    trained = [weight.value for weight in task.weights.values() if weight.trainable]
    gradients = [tf.convert_to_tensor(value).numpy() for value in tape.gradient(total, trained)]
    return {name: float(term) for name, term in terms.items()}, gradients
