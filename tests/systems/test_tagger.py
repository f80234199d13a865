"""spknet: two speakers side by side, and a yes or no for each training speaker."""

from itertools import permutations

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit
from sklearn.metrics import average_precision_score, log_loss

import tfspk
from tests.original_formats import write_spknet
from tests.systems import journeys
from tfspk.base.errors import UserError
from tfspk.evaluation.labels import tag_figures

SPEAKERS = 4
TINY = {"encoder.units": 8, "encoder.layers": 1}
OUTPUTS = {
    "frames": {"task.per_frame": True},
    "last": {"task.per_frame": False, "pooling.type": "last"},
    "mean": {"task.per_frame": False},
}


def examples(seed):
    """Each ordered pair of speakers once. A speaker is a loud bin in a half of the features."""
    random, made = np.random.default_rng(seed), {}
    for first, second in permutations(range(SPEAKERS), 2):
        inputs = random.uniform(size=(random.integers(5, 12), 2 * SPEAKERS)).astype(np.float32)
        inputs[:, [first, SPEAKERS + second]] += 2
        made[f"{first}_{second}"] = inputs, [first, second]
    return made


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    for seed, side in enumerate(["tr", "cv"]):
        write_spknet(folder, examples(seed), SPEAKERS, side)
    return folder


@pytest.fixture(scope="module")
def run(lists, tmp_path_factory):
    return journeys.train_in_two_goes("lstm_tagger", lists, tmp_path_factory.mktemp("tag"), TINY)


@pytest.mark.slow
def test_it_learns_across_a_resume_on_two_replicas(run):
    journeys.check_it_learned(run, ["accuracy"])


@pytest.mark.slow
def test_resume_and_replicas_change_nothing(run, lists, tmp_path):
    journeys.check_one_go_on_one_replica_agrees(run, "lstm_tagger", lists, tmp_path, TINY)


@pytest.mark.slow
def test_the_figures_are_those_of_the_exports_probabilities(run, lists, tmp_path, capsys):
    serve, held_out = journeys.served(run), examples(1).values()
    scores = np.concatenate([serve(features=x[np.newaxis])["probabilities"] for x, _ in held_out])
    truth = np.array([np.isin(range(SPEAKERS), own) for _, own in held_out])
    summary, rows = journeys.evaluated(run, lists / "cv.lst", tmp_path / "clips.csv", capsys)
    assert summary["mean_average_precision"] == pytest.approx(
        average_precision_score(truth, scores)
    )
    right = [{row["first"], row["second"]} == set(row["labels"].split(" + ")) for row in rows]
    assert summary["accuracy"] == pytest.approx(np.mean(right))
    assert rows[0]["labels"] == "0 + 1"
    found = [float(row["first_probability"]) for row in rows]
    np.testing.assert_allclose(found, scores.max(axis=1), atol=1e-5)


@pytest.mark.slow
def test_a_folder_of_audio_is_made_into_pairs(voices, tmp_path, capsys):
    blstm = {"encoder.bidirectional": True, "encoder.peepholes": False, "valid.clips": 8}
    brief = {"train.max_epochs": 1, "train.steps_per_epoch": 2}
    settings = journeys.BRIEF | TINY | blstm | brief
    run = tfspk.train("lstm_tagger", voices, run=tmp_path / "run", overrides=settings).path
    stereo = np.random.default_rng(0).uniform(-0.1, 0.1, (3, 2000, 2)).astype(np.float32)
    stereo[0] = 0
    probabilities = journeys.served(run)(waveform=stereo)["probabilities"]
    assert probabilities.shape == (3, 8) and ((probabilities > 0) & (probabilities < 1)).all()
    summary, rows = journeys.evaluated(run / "export" / "1", voices, tmp_path / "a.csv", capsys)
    assert summary["clips"] == len(rows) == 4 * 32
    for row in rows:
        speakers = {clip.partition("/")[0] for clip in row["clip"].split(" + ")}
        assert len(speakers) == 2 and speakers == set(row["labels"].split(" + "))


@pytest.mark.parametrize("output", OUTPUTS)
def test_loss_and_probabilities_use_the_real_frames_alone(output):
    task = journeys.shaken_task(
        "lstm_tagger", TINY | {"encoder.dropout": 0} | OUTPUTS[output], "abcd", 5
    )
    vectors, biases = (task.weights[f"objective/class_{x}"].numpy() for x in ("vectors", "biases"))
    inputs, lengths = np.random.default_rng(0).normal(size=(2, 7, 5)).astype(np.float32), [3, 7]
    inputs[0, 3:] = 40
    labels = np.array([[1, 0, 1, 0], [0, 1, 1, 0]], np.float32)
    losses, probabilities = [], []
    for clip, length, own in zip(inputs, lengths, labels, strict=True):
        frames = task.model.encoder(tf.constant(clip[np.newaxis, :length])).frames[0].numpy()
        scored = {"frames": frames, "last": frames[-1:], "mean": frames.mean(0, keepdims=True)}
        by_frame = expit(scored[output] @ vectors + biases)
        losses.append(log_loss(np.tile(own, len(by_frame)), by_frame.ravel()))
        probabilities.append(by_frame.mean(axis=0))
    terms, _ = journeys.training_terms(task, inputs, labels, lengths)
    assert terms == pytest.approx({"objective": np.mean(losses)}, rel=1e-5)
    nodes = task.model(tf.constant(inputs), tf.constant(lengths))
    np.testing.assert_allclose(task.outputs(nodes)["probabilities"], probabilities, atol=1e-5)
    np.testing.assert_allclose(task.measure(nodes, tf.constant(labels))["loss"], losses, rtol=1e-5)
    best_two = np.argsort(probabilities, axis=1).argsort(axis=1) >= 2
    assert task.correct(nodes, tf.constant(best_two, tf.float32)).numpy().tolist() == [1, 1]
    best_two[0] = ~best_two[0]
    assert task.correct(nodes, tf.constant(best_two, tf.float32)).numpy().tolist() == [0, 1]


def test_positive_weight_scales_the_true_labels_even_at_extreme_logits():
    task = journeys.shaken_task("lstm_tagger", TINY | {"objective.positive_weight": 3}, "abcd", 5)
    task.weights["objective/class_biases"].assign([-200, 200, 0, 0])
    loss = task.objective(tf.zeros([1, 8]), tf.constant([[1.0, 0, 1, 0]]), None)["objective"]
    assert float(loss[0]) == pytest.approx((3 * 200 + 200 + 3 * np.log(2) + np.log(2)) / 4)


def test_figures_leave_out_a_label_that_no_clip_has():
    scores = np.array([[0.9, 0.8, 0.1, 0.2], [0.3, 0.9, 0.5, 0.6], [0.2, 0.1, 0.4, 0.0]])
    truth = np.array([[1, 1, 0, 0], [0, 1, 1, 0], [1, 0, 1, 0]], bool)
    assert tag_figures(scores, truth) == pytest.approx(
        {"accuracy": 2 / 3, "top2_recall": 5 / 6, "mean_average_precision": (5 / 6 + 1 + 1) / 3}
    )


def test_another_task_refuses_several_labels_a_clip(lists, tmp_path):
    with pytest.raises(UserError, match=r"several labels a clip.*task\.type tag"):
        tfspk.train("lstm", lists, run=tmp_path)
