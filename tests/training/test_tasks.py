"""A task says what a batch's targets are, and building one disturbs nobody."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.training.harness import assembled, losses_of
from tests.untrained import untrained_task
from tfspk import tasks


def test_a_speaker_at_another_speed_is_another_class():
    task = untrained_task(augment={"speeds": [0.9, 1.0, 1.1]})
    given = {"labels": [0, 2], "speeds": [2, 0], "other_labels": [2, 0], "other_speeds": [0, 1]}
    batch = task.prepare(
        {"inputs": tf.ones([2, 30, 16])} | {k: tf.constant(given[k]) for k in given}
    )
    assert (list(batch["labels"]), list(batch["other_labels"])) == ([6, 2], [2, 3])


class WithoutLabels(tasks.Task):
    """Draws the embedding to each clip's vector, or to zero where there is none."""

    vectors = False

    def targets_of(self, corpus):
        return {"vectors": np.full((len(corpus), 8), 30, np.float32)} if self.vectors else {}

    def losses(self, batch, progress):
        assert set(batch) == {"inputs", "keys"} | ({"vectors"} if self.vectors else set())
        output = self.model.embed(batch["inputs"], training=True).vectors["output"]
        return {"objective": tf.reduce_mean((output - batch.get("vectors", 0.0)) ** 2)}, {}


@pytest.mark.parametrize("vectors", [True, False])
def test_the_pipeline_and_the_step_need_no_labels(monkeypatch, voices, vectors):
    monkeypatch.setattr(WithoutLabels, "vectors", vectors)
    monkeypatch.setattr(tasks, "_TASKS", dict.fromkeys(tasks._TASKS, WithoutLabels))
    first, *_, last = losses_of(assembled(voices), 8)
    assert last < first
    assert (first > 500) == vectors


def test_building_leaves_the_callers_generators_as_they_were():
    def draws(between):
        keras.utils.set_random_seed(5)
        found = []
        for _ in range(2):
            found += [random.random(), np.random.random()]
            found += [float(tf.random.uniform([])), float(keras.random.uniform([]))]
            between()
        return found

    assert draws(untrained_task) == draws(lambda: None)
