"""voice-vector's default.yaml, and the cases in its hparams.yaml."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.config.translated import holds, logged
from tfspk import UserError
from tfspk.cli import train
from tfspk.config import load_params, recipe_name
from tfspk.training.data import DataSources
from tfspk.training.job import plan

DEFAULT = """\
signal: {sr: 8000, duration: 3, n_mels: 40}
model: {num_banks: 4, num_highway: 0}
logdir_path: /logs
train: {lr: 0.002, batch_size: 10}
"""
HPARAMS = """\
---
short:
  signal: {duration: 0.5, min_db: -40}
  train: {num_gpu: 2, data_path: /speech}
  embed:
    # meta_path: speakers.csv
---
slow:
  train: {steps_per_epoch: 7}
2018:
"""
SHIPPED = {
    "data": {"min_frames": 401, "max_frames": 401, "sampling": "speakers"},
    "frontend": {"sample_rate": 16000, "win_length": 400, "hop_length": 80, "n_fft": 512}
    | {"n_mels": 80, "db_range": [-55, 35], "power": 1},
    "encoder": {"type": "cbhg", "banks": 8, "units": 128, "highways": 2, "norm": "instance"},
    "optimizer": {"type": "adam", "learning_rate": 5e-5},
    "schedule.type": "constant",
    "train": {"batch_size": 128, "steps_per_epoch": 100},
}


@pytest.fixture(autouse=True)
def two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("default.yaml").write_text(DEFAULT)
    Path("hparams.yaml").write_text(HPARAMS)


def test_the_published_files(real_data):
    default, hparams = (
        real_data / "params-originals" / f"voice-vector_{name}.yaml"
        for name in ("default", "hparams")
    )
    holds(load_params(default), SHIPPED)
    both = {"optimizer.learning_rate": 1e-4, "train.batch_size": 4 * 128}
    holds(load_params(hparams, case="voxceleb_large_1s"), both | {"data.max_frames": 201})
    holds(
        load_params(hparams, case="voxceleb_large_4s"),
        both
        | {"data.max_frames": 501, "encoder.units": 512}
        | {"frontend": {"win_length": 512, "hop_length": 128}},
    )


def test_an_absent_key_has_the_shipped_value():
    holds(load_params({"logdir_path": "logs"}), SHIPPED)


@pytest.mark.parametrize("file", ["hparams.yaml", "default.yaml"])
def test_a_case_is_laid_over_the_defaults_key_by_key(file):
    holds(
        load_params(file, case="short"),
        {
            "data": {"min_frames": 51, "max_frames": 51},
            "frontend": {"sample_rate": 8000, "n_mels": 40, "db_range": [-40, 35]},
            "encoder": {"banks": 4, "highways": 0},
            "optimizer.learning_rate": 0.002,
            "train.batch_size": 20,
        },
    )


def test_an_empty_case_named_by_a_number_is_the_defaults():
    assert load_params("hparams.yaml", case="2018") == load_params("default.yaml")


def test_without_a_file_of_defaults_a_case_changes_the_shipped_ones():
    Path("default.yaml").unlink()
    found = load_params("hparams.yaml", case="slow")
    holds(found, SHIPPED | {"train": {"batch_size": 128, "steps_per_epoch": 7}})


def test_the_defaults_of_the_same_name_come_first():
    Path("my_hparams.yaml").write_text(HPARAMS)
    assert load_params("my_hparams.yaml", case="slow").encoder.banks == 4
    Path("my_default.yaml").write_text("model: {num_banks: 3}")
    assert load_params("my_hparams.yaml", case="slow").encoder.banks == 3


@pytest.mark.parametrize(
    ("name", "norm", "warns"),
    [
        ("ln", "layer", False),
        ("bn", "batch", False),
        ("None", "none", False),
        (None, "none", False),
        ("inst", "none", True),
    ],
)
def test_norm_types(name, norm, warns):
    content = {"model": {"norm_type": name}}
    assert load_params(content).encoder.norm == norm
    assert any("nothing is normalised" in line for line in logged(content)) == warns


def test_keys_with_no_effect_are_listed_in_one_line():
    assert logged("hparams.yaml", case="short") == [
        "hparams.yaml (case short, over default.yaml) is in the format of voice-vector. These keys "
        "have no effect here: logdir_path (use --run), train.data_path (use --data)."
    ]


@pytest.mark.parametrize(
    ("source", "case", "message"),
    [
        ("hparams.yaml", None, "needs `case=NAME`. Choose from: short, slow, 2018"),
        ("hparams.yaml", "shrt", "no case 'shrt'. Did you mean 'short'.* short, slow, 2018"),
        ("default.yaml", "", "hparams.yaml has no case ''. Choose from: short, slow, 2018"),
        ("cbhg", "short", "cbhg.json holds none. Leave out `case`"),
        ({"rnn_size": 8}, "short", "holds none"),
        (None, "short", "holds none"),
        ({"signal": {"sr": 8000}}, "short", "no hparams.yaml lies beside it"),
        ({"a": {"signal": {"sr": 8000}}, "b": 3}, "b", "the case 'b' must hold groups"),
        ({"a": {"train": {"lrr": 1}}}, "a", r"\(case a\): train.lrr .*Did you mean 'train.lr'"),
        ({"signal": {"n_mel": 1}}, None, "Did you mean 'signal.n_mels'"),
        ({"signal": {"min_db": 40}}, None, r"signal.min_db is 40, .* signal.max_db \(35\)"),
        ({"signal": {"n_fft": 256}}, None, "signal.win_length is 400, but cannot exceed n_fft"),
        ({"signal": {}, "train": {"lr": 0}}, None, "train.lr is 0, but must be above 0"),
    ],
)
def test_mistakes_are_named(source, case, message):
    with pytest.raises(UserError, match=message):
        load_params(source, case=case)


def test_the_limits_hold_for_the_file_beside_too():
    Path("default.yaml").write_text(DEFAULT + "#" * 70_000)
    with pytest.raises(UserError, match=r"default\.yaml is larger than the limit"):
        load_params("hparams.yaml", case="short")


def test_a_dry_run_prints_the_case_with_set_applied(capsys):
    flags = "--params hparams.yaml --case slow --set encoder.units=9 --dry-run"
    assert train.main(flags.split()) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["train"]["steps_per_epoch"], printed["encoder"]["units"]) == (7, 9)


def test_each_case_has_its_own_run_folder():
    job = plan("hparams.yaml", DataSources(["speech"]), {"case": "slow"})
    assert job.folder.path == Path("runs/hparams-slow")


@given(st.text(), st.text())
@example("../../up", "..\\..\\up")
@example("\U00020000" * 300 + "a", "\U00020000" * 300 + "b")
@example("\udcff", "\0")
def test_any_case_gives_one_plain_name_of_its_own(case, other):
    name = recipe_name("hparams.yaml", case)
    assert name.startswith("hparams-") and name.isprintable() and len(os.fsencode(name)) < 240
    assert not set(name) & set("/\\:*?\"'<>| $")
    assert (name == recipe_name("hparams.yaml", other)) == (case == other)
