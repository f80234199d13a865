"""SeNoT-Net and ATReSN-Net, on their `.npz` files, on DCASE's lists and on mono audio."""

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from matplotlib.image import imread
from scipy.special import log_softmax

import tfspk
from tests.commands import refusal, result, run
from tests.original_formats import write_dcase_scenes, write_senot
from tests.systems import journeys
from tests.tensorpack_resnet import random_resnet
from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.config import load_params
from tfspk.models.layers import context
from tfspk.objectives import Progress
from tfspk.restoring.weights import read_weights

pytestmark = pytest.mark.slow

SCENES = ("airport", "bus", "park")
SEGMENTS, MELS, FRAMES, CHANNELS, BLOCKS = 4, 16, 8, 4, (1, 1)
TINY = {
    "data.min_frames": SEGMENTS * FRAMES,
    "data.max_frames": SEGMENTS * FRAMES,
    "frontend.n_mels": MELS,
    "encoder.segments": SEGMENTS,
    "encoder.segment_frames": FRAMES,
    "encoder.channels": CHANNELS,
    "encoder.blocks": list(BLOCKS),
    "encoder.neighbours": 2,
    "embedding.dropout": 0.1,
}
ON_REPLICAS = TINY | {
    "optimizer.learning_rate": 0.03,
    "augment.mixup_alpha": 0.2,
    "train.synchronize_norm": True,
    "train.select_by": "last",
}
LABELS = np.arange(12) % len(SCENES)


def stored_clips(segments, seed):
    """A scene is one loud signal, or none. Left and right are alike, as training swaps them."""
    clips = np.random.default_rng(seed).normal(-6, 1, (len(LABELS), segments, MELS, FRAMES, 3))
    clips[LABELS == 0, ..., :2] += 3
    clips[LABELS == 1, ..., 2] += 3
    return clips.astype(np.float32)


def in_a_row(clips):
    return clips.transpose(0, 1, 3, 4, 2).reshape(len(clips), -1, 3 * MELS)


def weights_of(model):
    return read_weights(StoredModel.open(model, "last"))[0]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seq_diff")
    write_senot(folder, stored_clips(SEGMENTS, 0), LABELS, SCENES)
    # The validation file numbers its classes in another order.
    write_senot(folder, stored_clips(SEGMENTS, 1), 2 - LABELS, SCENES[::-1], "val")
    write_senot(folder, stored_clips(2 * SEGMENTS, 2), LABELS, SCENES, "test")
    return folder


@pytest.fixture(scope="module")
def trained(files, tmp_path_factory):
    return journeys.train_in_two_goes("senot", files, tmp_path_factory.mktemp("senot"), ON_REPLICAS)


@pytest.fixture(scope="module")
def serve(trained):
    return journeys.served(trained)


def test_it_learns_with_mixup_on_two_replicas_across_a_resume(trained):
    journeys.check_it_learned(trained, ["accuracy"])
    weights, clips = weights_of(trained), stored_clips(SEGMENTS, 0)
    assert weights["encoder/group1_block0/neighbours/bn/gamma"].all()
    np.testing.assert_allclose(weights["standardize/mean"], clips.mean((0, 1, 2, 3)), atol=0.1)
    np.testing.assert_allclose(weights["standardize/deviation"], clips.std((0, 1, 2, 3)), rtol=0.1)


def test_one_go_on_one_replica_agrees(trained, files, tmp_path):
    journeys.check_one_go_on_one_replica_agrees(trained, "senot", files, tmp_path, ON_REPLICAS)


def test_evaluation_agrees_with_the_export(trained, serve, files, tmp_path, capsys):
    valid = files / "seq_diff_val.npz"
    summary, rows = journeys.evaluated(trained, valid, tmp_path / "clips.csv", capsys)
    assert summary["per_class"] == dict.fromkeys(SCENES, 1.0)
    assert (summary["accuracy"], summary["top5_accuracy"], summary["clips"]) == (1, 1, 12)
    expected = serve(features=in_a_row(stored_clips(SEGMENTS, 1)))["probabilities"]
    assert [row["predicted"] for row in rows] == [SCENES[label] for label in expected.argmax(1)]
    assert [float(row["probability"]) for row in rows] == pytest.approx(expected.max(1), abs=1e-5)


@pytest.mark.parametrize(("model", "views"), [(".", 2), ("export/1", 10)])
def test_views_average_the_export_on_rearranged_segments(
    model, views, trained, serve, files, tmp_path, capsys
):
    clips, name, orders = stored_clips(SEGMENTS, 1), "seq_diff_val.npz", [[0, 1, 2, 3]]
    if views == 10:
        clips, name = stored_clips(2 * SEGMENTS, 2), "seq16_diff_test.npz"
        orders = [[0, 2, 4, 6], [1, 3, 5, 7], [0, 1, 2, 3], [4, 5, 6, 7], [2, 3, 4, 5]]
    orders += [order[::-1] for order in orders]
    by_view = np.array([serve(features=in_a_row(clips[:, x]))["probabilities"] for x in orders])
    table, picture = tmp_path / "clips.csv", tmp_path / "confusion.png"
    outputs = ["--output", table, "--confusion", picture]
    printed = run(capsys, "evaluate", trained / model, files / name, "--views", views, *outputs)
    found = np.loadtxt(table, delimiter=",", skiprows=1, usecols=3)
    np.testing.assert_allclose(found, by_view.mean(axis=0).max(axis=1), atol=1e-6)
    assert np.abs(found - by_view[0].max(axis=1)).max() > 1e-5, "one view would pass too"
    assert "Top-1  100.00%" in printed.out and imread(picture).std() > 0


def test_views_need_segments(voices, tmp_path, capsys):
    Card(load_params("cbhg"), SCENES).write(tmp_path)
    assert "is cbhg. Drop --views" in refusal(capsys, "evaluate", tmp_path, voices, "--views", 2)


def test_mixup_weighs_the_losses_of_both_labels():
    task = journeys.shaken_task("senot", TINY | {"embedding.dropout": 0}, SCENES, MELS)
    inputs = np.random.default_rng(0).normal(size=(3, SEGMENTS * FRAMES, MELS)).astype(np.float32)
    own, other, share = np.int32([0, 1, 2]), np.int32([1, 2, 0]), np.float32([0.6, 0.9, 1])
    batch = {"inputs": inputs, "labels": own, "other_labels": other, "own_share": share}
    with context.using(keys=np.arange(6).reshape(3, 2)):
        terms, _ = task.losses(batch, Progress(tf.zeros([]), tf.zeros([])))
        logs = log_softmax(task.outputs(task.model.embed(inputs, training=True))["logits"], axis=1)
    expected = -np.mean(share * logs[range(3), own] + (1 - share) * logs[range(3), other])
    assert float(terms["objective"]) == pytest.approx(expected, rel=1e-5)


def test_atresn_warm_starts_on_dcases_lists_with_frozen_normalisation(tmp_path, capsys, caplog):
    random, clips = np.random.default_rng(0), {}
    for side in ("train", "evaluate"):
        clips = {scene: random.normal(0, 0.1, (3, 30_000, 2)) for scene in SCENES}
        listing = write_dcase_scenes(tmp_path, clips, side)
    arrays = random_resnet(CHANNELS, BLOCKS, pre_activation=True)
    arrays["conv0/W:0"] = np.ones((7, 7, 3, CHANNELS), np.float32)  # As ImageNet's has.
    np.savez(tmp_path / "resnet.npz", **arrays)
    settings = journeys.BRIEF | TINY | {"train.max_epochs": 1, "train.steps_per_epoch": 2}
    settings |= {"encoder.pre_activation": "true", "train.xla": "false"}
    settings |= {"init.freeze": '["stem/bn", "first/bn", "after/bn"]', "train.select_by": "last"}
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    folder = tmp_path / "run"
    flags += ["--data", tmp_path, "--run", folder, "--init-from", tmp_path / "resnet.npz"]
    with caplog.at_level("INFO", "tfspk"):
        run(capsys, "train", "--params", "atresn", *flags)
    said = caplog.text
    assert f"{len(arrays) - 3} weights loaded" in said
    assert "1 weights new, of another shape: encoder/stem" in said
    assert "2 weights left behind: linear/W" in said

    weights = weights_of(folder)
    for own, theirs in [("gamma", "gamma"), ("moving_variance", "variance/EMA")]:
        kept = weights[f"encoder/group1_block0/after/bn/{own}"]
        np.testing.assert_array_equal(kept, arrays[f"group1/bnlast/bn/{theirs}:0"])
    change = weights["encoder/group1_block0/first/conv/kernel"] - arrays["group1/block0/conv1/W:0"]
    assert 0 < np.abs(change).max() < 0.05
    assert weights["encoder/group1_block0/neighbours/bn/gamma"].any()

    summary, rows = journeys.evaluated(folder, listing, tmp_path / "clips.csv", capsys)
    expected = journeys.served(folder)(waveform=np.vstack([*clips.values()], dtype=np.float32))
    assert summary["clips"] == 9
    found = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(found, expected["probabilities"].max(axis=1), atol=1e-4)


def test_mono_audio_is_one_channel(tmp_path, capsys):
    for name, pitch in [("hum", 200), ("whistle", 5000)]:
        (tmp_path / "sounds" / name).mkdir(parents=True)
        for number in range(4):
            tone = np.sin(np.arange(12_000 + 500 * number) * 2 * np.pi * pitch / 16000)
            soundfile.write(tmp_path / "sounds" / name / f"{number}.wav", 0.3 * tone, 16000)
    settings = journeys.BRIEF | TINY | {"data.min_frames": 35, "data.max_frames": 35}
    settings |= {"augment.time_masks": 0, "valid.clips": 0, "train.norm_momentum": 0.5}
    folder = tfspk.train("senot-small", tmp_path / "sounds", run=tmp_path / "x", overrides=settings)
    assert weights_of(folder.path)["encoder/stem/conv/kernel"].shape == (3, 3, 1, CHANNELS)
    assert (
        result(capsys, "evaluate", folder.path, tmp_path / "sounds", "--views", 5)["accuracy"] == 1
    )
