"""The ID-conditioned auto-encoder, on its own TFRecords and on DCASE's folders."""

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from scipy.special import expit, log_softmax
from sklearn.metrics import roc_auc_score

import tfspk
from tests.original_formats import write_c2ae, write_dcase_machines
from tests.systems import journeys
from tfspk.base.errors import UserError
from tfspk.cli import evaluate
from tfspk.config import load_params
from tfspk.embedding.inputs import open_for
from tfspk.evaluation.labels import auc_by_id
from tfspk.training.task_data import task_data

MELS, FRAMES, WINDOW, HOP = 6, 12, 3, 2
MACHINES = ("00", "02", "04")
TINY = {
    "data.min_frames": FRAMES,
    "data.max_frames": FRAMES,
    "frontend.n_mels": MELS,
    "encoder.window": WINDOW,
    "encoder.hop": HOP,
    "encoder.widths": [8, 4],
    "objective.widths": [8],
}
# Each replica would otherwise normalise with its own half of the batch.
ON_REPLICAS = TINY | {"objective.classifier_weight": 1, "train.synchronize_norm": True}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """A machine is one loud mel band."""
    clips = np.random.default_rng(0).normal(size=(len(MACHINES), 6, MELS, FRAMES))
    for rank in range(len(MACHINES)):
        clips[rank, :, rank] += 4
    return write_c2ae(tmp_path_factory.mktemp("records"), dict(zip(MACHINES, clips, strict=True)))


@pytest.fixture(scope="module")
def run(records, tmp_path_factory):
    return journeys.train_in_two_goes("c2ae", records, tmp_path_factory.mktemp("c2ae"), ON_REPLICAS)


@pytest.fixture(scope="module")
def fan(tmp_path_factory):
    """A machine is a hum in noise. An anomaly is a whistle."""
    folder, random = tmp_path_factory.mktemp("anomaly_detection"), np.random.default_rng(0)

    def clips(*pitches):
        hums = 0.1 * np.sin(2 * np.pi * np.outer(pitches, np.arange(8000) / 16000))
        noise = random.normal(0, 0.01, (len(pitches), 4, 8000))
        return dict(zip(MACHINES, hums[:, np.newaxis] + noise, strict=False))

    write_dcase_machines(folder / "train", clips(200, 1500, 3000))
    write_dcase_machines(folder / "test", clips(200, 1500, 3000), clips(6000, 6000))
    return folder


def check_figures(summary, rows):
    """The figures are scikit-learn's for the written scores, for each id and on average."""
    for key, max_fpr in [("auc", None), ("partial_auc", 0.1)]:
        for name, figures in summary["ids"].items():
            own = [(int(row["anomaly"]), float(row["score"])) for row in rows if row["id"] == name]
            expected = roc_auc_score(*zip(*own, strict=True), max_fpr=max_fpr)
            assert figures[key] == pytest.approx(expected)
        assert summary[key] == pytest.approx(np.mean([x[key] for x in summary["ids"].values()]))


@pytest.mark.slow
def test_it_learns_across_a_resume_on_two_replicas(run):
    journeys.check_it_learned(run, ["loss/match", "loss/non_match", "loss/id", "accuracy"])


@pytest.mark.slow
def test_resume_and_replicas_change_nothing(run, records, tmp_path):
    journeys.check_one_go_on_one_replica_agrees(run, "c2ae", records, tmp_path, ON_REPLICAS)


@pytest.mark.slow
def test_other_ids_stand_in_where_no_clip_is_an_anomaly(run, records, tmp_path, capsys):
    serve = journeys.served(run)
    summary, rows = journeys.evaluated(run / "export" / "1", records, tmp_path / "a.csv", capsys)
    assert summary["other_ids_as_anomalies"] and len(rows) == 3 * 18
    for row in rows:
        assert int(row["anomaly"]) == (not row["clip"].startswith(f"Machine{row['id'][3:]}"))
    check_figures(summary, rows)
    clip = open_for(load_params("c2ae", TINY), records).read(0, 0, FRAMES)
    scores = serve(features=np.stack([clip] * 3), id=np.arange(3, dtype=np.int32))["anomaly_score"]
    np.testing.assert_allclose(scores, [float(row["score"]) for row in rows[::18]], rtol=1e-5)
    assert evaluate.main([str(run / "export" / "1"), str(next(records.iterdir()))]) == 2
    assert "one id and no file named anomaly" in capsys.readouterr().err


@pytest.mark.slow
def test_dcase_folders_give_an_export_of_waveform_and_id(fan, tmp_path, capsys):
    settings = journeys.BRIEF | TINY | {"train.max_epochs": 1}
    run = tfspk.train("c2ae", fan, run=tmp_path / "run", overrides=settings).path
    summary, rows = journeys.evaluated(run, fan / "test", tmp_path / "scores.csv", capsys)
    assert not summary["other_ids_as_anomalies"] and len(rows) == 20
    assert list(summary["ids"]) == ["id_00", "id_02"]  # The third has no anomalies.
    check_figures(summary, rows)
    row = next(row for row in rows if row["clip"].startswith("anomaly_id_02"))
    waveform, _ = soundfile.read(fan / "test" / row["clip"], dtype="float32")
    own, other, silent = journeys.served(run)(
        waveform=np.stack([waveform, waveform, 0 * waveform]), id=np.array([1, 0, 1], np.int32)
    )["anomaly_score"]
    assert own == pytest.approx(float(row["score"]), rel=1e-4)
    assert other != pytest.approx(own, rel=1e-4) and np.isfinite(silent)


def test_anomalies_are_never_trained_on(fan):
    params = load_params("c2ae")
    kept = task_data(params).usable(open_for(params, fan / "test"))
    assert len(kept) == 12 and all(name.startswith("normal_") for name in kept.ids)


class Reference:
    """A task with random weights, and the paper's network in NumPy."""

    def __init__(self, labels="abc", **objective):
        overrides = TINY | {f"objective.{key}": value for key, value in objective.items()}
        self.task = journeys.shaken_task("c2ae", overrides, labels, MELS)
        self.weights = {name: weight.numpy() for name, weight in self.task.weights.items()}
        self.clips = np.random.default_rng(0).normal(3, 2, (4, FRAMES, MELS)).astype(np.float32)
        over_clip = {"axis": (1, 2), "keepdims": True}
        standard = (self.clips - self.clips.mean(**over_clip)) / self.clips.std(**over_clip)
        starts = range(0, FRAMES - WINDOW + 1, HOP)
        self.windows = np.stack([standard[:, at : at + WINDOW].reshape(4, -1) for at in starts], 1)

    def dense(self, name, x):
        return x @ self.weights[f"{name}/kernel"][0] + self.weights[f"{name}/bias"]

    def block(self, name, x, training):
        x = self.dense(f"{name}/linear", x)
        gamma, beta, mean, variance = (
            self.weights[f"{name}/bn/{part}"]
            for part in ("gamma", "beta", "moving_mean", "moving_variance")
        )
        if training:
            mean, variance = x.mean(axis=(0, 1)), x.var(axis=(0, 1))
        return np.maximum((x - mean) / np.sqrt(variance + 1e-5) * gamma + beta, 0)

    def codes(self, training):
        hidden = self.block("encoder/blocks/layer1", self.windows, training)
        return self.block("encoder/blocks/layer2", hidden, training)

    def rebuilt(self, ids, training):
        codes = self.codes(training)
        if ids is not None:
            gains, offsets = (self.weights[f"objective/class_{x}"].T for x in ("gains", "offsets"))
            one_hot = np.eye(len(gains))[ids][:, np.newaxis]
            codes = expit(one_hot @ gains) * codes + one_hot @ offsets
        hidden = self.block("objective/decoder/layer1", codes, training)
        return self.dense("objective/windows", hidden)

    def terms(self, ids):
        return journeys.training_terms(self.task, self.clips, np.array(ids, np.int32))[0]


def test_the_score_is_the_error_under_the_given_id_whatever_the_padding():
    net, ids = Reference(), [2, 0, 1, 2]
    padded = np.pad(net.clips, [(0, 0), (0, 5), (0, 0)], constant_values=99)
    nodes = net.task.model(tf.constant(padded), tf.constant([FRAMES] * 4))
    expected = np.abs(net.rebuilt(ids, False) - net.windows).mean(axis=(1, 2))
    found = net.task.outputs(nodes, id=tf.constant(ids))["anomaly_score"]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_match_has_its_own_id_and_the_input_as_target():
    net, ids = Reference(match_probability=1, classifier_weight=0.5), [2, 0, 1, 2]
    vectors, biases = (net.weights[f"objective/class_{x}"] for x in ("vectors", "biases"))
    log_probabilities = log_softmax(net.codes(True) @ vectors + biases, axis=-1)
    expected = {
        "match": np.abs(net.rebuilt(ids, True) - net.windows).mean(),
        "non_match": 0,
        "id": -0.5 * log_probabilities[range(4), :, ids].mean(),
    }
    assert net.terms(ids) == pytest.approx(expected, rel=1e-4)


def test_a_non_match_has_another_id_and_the_constant_as_target():
    net = Reference("ab", match_probability=0)
    expected = {"match": 0, "non_match": np.abs(net.rebuilt([1, 0, 0, 1], True) - 5).mean()}
    assert net.terms([0, 1, 1, 0]) == pytest.approx(expected, rel=1e-4)


def test_unconditioned_it_is_a_plain_auto_encoder():
    net = Reference(conditioned=False)
    expected = {"match": np.abs(net.rebuilt(None, True) - net.windows).mean(), "non_match": 0}
    assert net.terms([0, 1, 2, 0]) == pytest.approx(expected, rel=1e-4)


def test_three_windows_in_four_match_and_the_rest_share_the_wrong_ids(monkeypatch):
    task, told = Reference().task, []
    rebuild = task.objective.call

    def rebuild_as_zeros(codes, ids, counts, training):
        told.append(ids.numpy())
        return 0 * rebuild(codes, ids, counts, training)

    monkeypatch.setattr(task.objective, "call", rebuild_as_zeros)
    terms, _ = journeys.training_terms(task, np.zeros((4, 2001, MELS)), np.ones(4, np.int32))
    shares = np.bincount(told[0].ravel()) / told[0].size
    np.testing.assert_allclose(shares, [0.125, 0.75, 0.125], atol=0.02)
    assert terms == pytest.approx({"match": 0, "non_match": 5 * (1 - shares[1])})


@pytest.mark.parametrize("silent", [False, True])
def test_a_batch_of_one_id_gives_no_nan(silent):
    net = Reference(classifier_weight=1)
    clips = np.full_like(net.clips, -100) if silent else net.clips
    terms, gradients = journeys.training_terms(net.task, clips, np.zeros(4, np.int32))
    assert all(np.isfinite(values).all() for values in [*terms.values(), *gradients])


def test_each_id_has_an_auc_of_its_own():
    """Pooled, the louder machine's normal clips would outrank the other's anomalies."""
    ids, anomalous = np.repeat(["a", "b"], 4), np.tile([False, False, True, True], 2)
    found = auc_by_id(ids, anomalous, np.array([1, 2, 3, 4, 11, 13, 12, 14]), 0.5)
    assert found["a"] == {"auc": 1, "partial_auc": 1}
    # Up to 0.5 the area is 0.25, where chance has 0.125 and the best 0.5.
    assert found["b"] == pytest.approx({"auc": 0.75, "partial_auc": (1 + 0.125 / 0.375) / 2})
    with pytest.raises(UserError, match="only one kind"):
        auc_by_id(ids, ids == "a", np.arange(8), 0.1)
