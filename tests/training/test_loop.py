import json
from dataclasses import replace

import numpy as np
import pytest

from tests.commands import refusal
from tests.training.harness import (
    assert_identical,
    curve,
    events_of,
    flags_for,
    history_of,
    newest_tensors,
    tensors_at,
    train,
)
from tfspk import UserError
from tfspk.corpus import Corpus
from tfspk.restoring.weights import checkpoints_in, read_checkpoint
from tfspk.training.validation import Validation


@pytest.fixture(scope="module")
def dictated_run(tmp_path_factory, voices):
    """Four epochs whose validation losses are dictated: worse, better, better, worse."""
    losses, original = iter([5.0, 6.0, 4.0, 3.0, 3.5]), Validation.__call__

    def dictated(self):
        measured = original(self)
        return replace(measured, figures=measured.figures | {"valid_loss": next(losses)})

    options = {"schedule.type": "accept_reject", "train.max_epochs": 4, "train.keep_checkpoints": 9}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Validation, "__call__", dictated)
        run = tmp_path_factory.mktemp("dictated_run") / "run"
        return train(run, voices, options | {"train.checkpoint_steps": 7})


def test_a_rejected_epoch_restores_weights_and_optimizer_but_not_the_step(dictated_run):
    assert [
        (line["step"], line["accepted"], line["learning_rate"]) for line in dictated_run.history
    ] == [
        (4, False, 0.01),
        (8, True, 0.005),
        (12, True, 0.005),
        (16, False, 0.005),
    ]
    for rejected, accepted in [(4, 0), (16, 12)]:
        assert_identical(
            tensors_at(dictated_run.path, rejected), tensors_at(dictated_run.path, accepted)
        )
    assert tensors_at(dictated_run.path, 16)["optimizer/iteration"] == 8


def test_checkpoints_are_kept_by_epoch_and_by_step_with_the_best_apart(dictated_run):
    folder = dictated_run.path / "checkpoints"
    assert [step for step, _ in checkpoints_in(folder, "recent")] == [16, 14, 12, 8, 7, 4, 0]
    assert (
        [step for step, _ in checkpoints_in(folder, "best")] == [dictated_run.best["step"]] == [12]
    )
    with pytest.raises(UserError, match="steps kept: 0, 4, 7"):
        read_checkpoint(folder, 5)


def test_averaging_takes_the_mean_of_the_last_checkpoints(dictated_run):
    average, _ = read_checkpoint(dictated_run.path / "checkpoints", "average:2")
    last, before = tensors_at(dictated_run.path, 16), tensors_at(dictated_run.path, 14)
    for name, value in average.items():
        expected = (last[f"weights/{name}"] + before[f"weights/{name}"]) / 2
        np.testing.assert_allclose(value, expected, atol=1e-6)


def test_the_run_folder_holds_what_the_contract_promises(tiny_run):
    assert json.loads((tiny_run / "params.json").read_text())["format_version"] == 1
    assert len((tiny_run / "labels.txt").read_text().split()) == 6
    first = json.loads((tiny_run / "history.jsonl").read_text().splitlines()[0])
    assert (first["epoch"], first["step"], first["accepted"]) == (1, 4, True)
    figures = ("learning_rate", "train_loss", "valid_loss", "segments_per_second")
    assert all(first[name] > 0 for name in figures)
    assert 0 <= first["valid_eer"] < 1


def test_tensorboard_has_curves_pictures_sounds_the_graph_and_the_projector(tiny_run):
    tags = events_of(tiny_run, "train").Tags()
    assert tags["graph"]
    assert set(tags["tensors"]) >= {
        *("loss", "loss/objective", "accuracy", "learning_rate", "gradient_norm", "parameters"),
        *("speed/segments_per_second", "speed/data_wait_share"),
        *("examples/spectrogram", "examples/audio"),
    }
    history = history_of(tiny_run)
    steps, losses = zip(*curve(tiny_run, "validation", "loss"), strict=True)
    assert steps == (0, 4, 8)
    assert losses[1:] == pytest.approx([line["valid_loss"] for line in history])
    losses = [loss for _, loss in curve(tiny_run, "train", "loss")]
    assert losses == pytest.approx([line["train_loss"] for line in history])
    folder = tiny_run / "tensorboard" / "validation"
    names = [line.split("\t") for line in (folder / "speakers.tsv").read_text().splitlines()[1:]]
    assert np.loadtxt(folder / "embeddings.tsv").shape == (len(names), 8)
    assert all(clip.startswith(speaker) for speaker, clip in names)


def poison(monkeypatch, which):
    """Training crops number `which` hold NaN. Validation's are longer."""
    original, reads = Corpus.read, iter(range(10**6))

    def read(self, row, start=0, count=None):
        values = original(self, row, start, count)
        return values * np.nan if count == 5040 and next(reads) in which else values

    monkeypatch.setattr(Corpus, "read", read)


def test_steps_that_are_not_finite_are_skipped_and_counted(tmp_path, voices, monkeypatch):
    poison(monkeypatch, range(0, 10**6, 24))
    history = train(tmp_path, voices).history
    assert 0 < sum(line["skipped_steps"] for line in history) < 8
    assert all(np.isfinite(values).all() for values in newest_tensors(tmp_path).values())


def test_many_in_a_row_stop_the_run_with_advice(tmp_path, voices, monkeypatch):
    poison(monkeypatch, range(10**6))
    with pytest.raises(UserError, match=r"25 steps in a row.*Lower optimizer\.learning_rate"):
        train(tmp_path, voices, {"train.steps_per_epoch": 40})


def test_a_short_run_that_skips_every_step_says_that_nothing_was_learned(
    tmp_path, voices, capsys, caplog
):
    caplog.set_level("INFO", "tfspk")
    flags = flags_for(tmp_path, voices, {"augment.gain_db": [0, 1e6], "train.select_by": "last"})
    for _ in ("new", "finished"):
        assert "Nothing was learned" in refusal(capsys, "train", *flags)
    assert "Best" not in caplog.text and "export" not in caplog.text


def test_a_time_limit_ends_the_run_and_end2end_validation_gives_a_loss(tmp_path, voices):
    options = {"train.max_minutes": 1e-6, "valid.batches": "end2end", "valid.max_batches": 1}
    (line,) = train(tmp_path, voices, options).history
    assert line["step"] < 4
    assert line["valid_loss"] > 0
