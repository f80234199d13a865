"""A run goes on with its own parameters after the recipe that it began with has changed."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.commands import refusal, run
from tfspk.artifacts.card import Card
from tfspk.config import load_params, params_from_dict, to_dict
from tfspk.config.inputs import Inputs

# Some of the values that these recipes had in the first edition.
FIRST_EDITION = {
    "fast": {"features.drop_silence": False},
    "adapt": {"augment.speeds": [0.9, 1.0, 1.1], "valid.speakers": 0, "init.class_means": False},
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def begin(recipe):
    """Writes a run as the first release did, with no edition, and returns its parameters."""
    params = load_params(recipe, FIRST_EDITION.get(recipe, {}), start=load_params("xvector"))
    Path("run/checkpoints").mkdir(parents=True)
    Path("run/checkpoints/ckpt-1.index").touch()
    Card(params, ("a", "b"), Inputs()).write(Path("run"))
    stored = json.loads(Path("run/params.json").read_text())
    del stored["edition"]
    Path("run/params.json").write_text(json.dumps(stored))
    return replace(params, edition=1)


def resuming(recipe):
    return "train", "--params", recipe, "--data", "run", "--run", "run", "--dry-run"


@pytest.mark.parametrize("recipe", FIRST_EDITION)
def test_a_run_of_an_earlier_edition_keeps_its_parameters(recipe, capsys):
    begun = begin(recipe)
    assert params_from_dict(json.loads(run(capsys, *resuming(recipe)).out), "") == begun


def test_set_and_a_file_that_extends_the_recipe_still_change_it(capsys):
    begun = to_dict(begin("adapt"))
    Path("mine.json").write_text(json.dumps({"extends": "adapt", "seed": 7}))
    printed = run(capsys, *resuming("mine.json"), "--set", "train.max_epochs=99").out
    assert json.loads(printed) == begun | {"seed": 7, "train": begun["train"] | {"max_epochs": 99}}


def test_a_run_of_another_recipe_is_still_refused(capsys):
    begin("lstm")
    assert "cannot be resumed with another encoder.type" in refusal(capsys, *resuming("fast"))


def test_a_users_own_file_of_the_recipes_name_is_read_as_it_is():
    begun = begin("fast")
    Path("fast.json").write_text(json.dumps({"seed": 7}))
    assert load_params("fast.json", start=begun, edition=1) == load_params(
        {"seed": 7, "edition": 1}
    )
