import json
import logging
import os
import shutil
import signal
from pathlib import Path

import pytest

import tfspk
from tests.tiny import write_voices
from tests.training.harness import (
    RANDOMISED,
    assert_identical,
    curve,
    flags_for,
    history_of,
    newest_tensors,
    train,
)
from tfspk import UserError
from tfspk.artifacts.stored import StoredModel
from tfspk.cli import train as train_command
from tfspk.restoring.weights import checkpoints_in, read_weights
from tfspk.training.step import TrainStep


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, voices):
    return train(tmp_path_factory.mktemp("unbroken") / "run", voices, RANDOMISED).path


@pytest.fixture
def run(tmp_path, tiny_run):
    return shutil.copytree(tiny_run, tmp_path / "run")


def signal_during(monkeypatch, step, number):
    original = TrainStep.__call__

    def call(self, settings):
        if settings.step == step:
            os.kill(os.getpid(), number)
        return original(self, settings)

    monkeypatch.setattr(TrainStep, "__call__", call)


@pytest.mark.slow
def test_a_run_stopped_twice_in_mid_epoch_equals_an_unbroken_one(
    tmp_path, voices, unbroken, monkeypatch
):
    flags = flags_for(run := tmp_path / "run", voices, RANDOMISED)
    for step, number in [(1, signal.SIGINT), (4, signal.SIGTERM)]:
        signal_during(monkeypatch, step, number)
        assert train_command.main(flags) == 128 + number
        assert (run / "checkpoints" / f"ckpt-{step + 1}.index").exists()
        monkeypatch.undo()
    assert train_command.main(flags) == 0
    assert_identical(newest_tensors(run), newest_tensors(unbroken))
    assert history_of(run) == history_of(unbroken)
    assert curve(run, "validation", "loss") == curve(unbroken, "validation", "loss")


def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(tmp_path, voices, unbroken, caplog):
    run = shutil.copytree(unbroken, tmp_path / "run")
    for path in run.rglob("ckpt-8.data*"):
        path.write_bytes(bytes(path.stat().st_size))
    train(run, voices, RANDOMISED)
    assert "ckpt-8 cannot be read" in caplog.text
    assert_identical(newest_tensors(run), newest_tensors(unbroken))
    assert history_of(run) == history_of(unbroken)
    assert [step for step, _ in curve(run, "train", "loss")] == [4, 8]


def test_a_best_checkpoint_lost_to_damage_does_not_name_other_weights(run, voices):
    for path in run.rglob("ckpt-8.data*"):
        path.write_bytes(bytes(path.stat().st_size))
    (run / "checkpoints" / "checkpoint").write_text("")  # As a power cut leaves it.
    options = {"optimizer.learning_rate": 1e3, "train.keep_checkpoints": 2}
    best = train(run, voices, options).best["step"]
    assert best < 8
    assert read_weights(StoredModel.open(run))[1].endswith(f"at step {best}")
    assert [step for step, _ in checkpoints_in(run / "checkpoints", "recent")] == [8, 4]


@pytest.mark.parametrize(("name", "problem"), [("lr[1]", "wildcard"), ("gcs://b/run", "gs://")])
def test_a_run_path_that_would_not_work_is_refused(monkeypatch, tmp_path, voices, name, problem):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=problem):
        train(name, voices)


def test_a_finished_run_says_so_and_goes_on_when_given_more_epochs(run, voices, caplog):
    caplog.set_level(logging.INFO, "tfspk")
    before = history_of(run)
    train(run, voices)
    assert "already finished" in caplog.text
    train(run, voices, {"train.max_epochs": 3, "optimizer.learning_rate": 0.002})
    assert "optimizer.learning_rate: 0.01 -> 0.002" in caplog.text
    assert history_of(run)[:2] == before
    assert (history_of(run)[2]["step"], history_of(run)[2]["learning_rate"]) == (12, 0.002)


def test_another_network_or_other_speakers_are_refused_and_the_run_is_untouched(
    run, voices, tmp_path
):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match=r"encoder.channels \(16 -> 24\).*`restart=True`"):
        train(run, voices, {"encoder.channels": 24})
    with pytest.raises(UserError, match=r"other speakers \(new: "):
        train(run, write_voices(tmp_path / "more", voices=10))
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_restart_moves_the_run_aside(run, voices):
    before = history_of(run)
    train(run, voices, {"train.max_epochs": 1, "encoder.channels": 8}, restart=True)
    assert len(history_of(run)) == 1
    assert history_of(run.with_name("run.old-1")) == before


def test_a_folder_of_other_things_is_not_taken_for_a_run(voices):
    with pytest.raises(UserError, match="is not a run"):
        train(voices, voices)


@pytest.mark.slow
def test_a_released_run_keeps_its_value_of_a_key_that_the_recipe_has_gained(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "stored" / "1", tmp_path / "1"))
    recipe = json.loads(Path("recipe.json").read_text())
    recipe["frontend"]["sample_scale"] = 1.0  # The release had no such key.
    before = history_of(Path("run"))
    for epochs in (2, 3):  # The first resume writes params.json anew.
        brief = {"train.max_epochs": epochs, "train.steps_per_epoch": 1}
        resumed = tfspk.train(recipe, "prepared", run="run", overrides=brief)
    assert [line["step"] for line in resumed.history] == [100, 101, 102]
    assert history_of(resumed.path)[:1] == before
    assert StoredModel.open("run").card.params.frontend.sample_scale == 32768
    with pytest.raises(UserError, match=r"another frontend\.sample_scale"):
        tfspk.train(recipe, "prepared", run="run", overrides=["frontend.sample_scale=1"])
