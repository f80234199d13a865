"""All that a program written against a release may use. `interface.json` lists it."""

import inspect
import json
import pkgutil
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfspk
from tfspk.__main__ import main
from tfspk.artifacts.fingerprint import fingerprint_of
from tfspk.config import load_params, params_from_dict, to_dict
from tfspk.corpus import open_corpus
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.evaluation import evaluate
from tfspk.scoring.trials import read_trials

STORED = Path(__file__).parent / "stored" / "1"
RELEASED = json.loads((STORED / "interface.json").read_text())
# What a part needs of the other sections.
COMPANY = {
    "ge2e": {"data": {"segments_per_speaker": 4}},
    "semihard_triplet": {"data": {"segments_per_speaker": 4}},
    "angular_triplet": {"data": {"segments_per_speaker": 4}},
    "angular_prototypical": {"data": {"segments_per_speaker": 4}},
    "sigmoid": {"task": {"type": "tag"}},
    "tag": {"objective": {"type": "sigmoid"}},
    "reconstruction": {"task": {"type": "anomaly"}, "encoder": {"type": "c2ae"}},
    "anomaly": {"objective": {"type": "reconstruction"}, "encoder": {"type": "c2ae"}},
}


def assert_takes(function, released):
    """`released` has "name" for an argument by position, "name=" by keyword, and "*name"."""
    signature = inspect.signature(function)
    by_position = [name.lstrip("*") for name in released if not name.endswith("=")]
    assert list(signature.parameters)[: len(by_position)] == by_position
    signature.bind(*by_position, **{name[:-1]: 0 for name in released if name.endswith("=")})


@pytest.mark.parametrize(("command", "flags"), RELEASED["commands"].items())
def test_a_command_keeps_its_flags(command, flags, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert set(flags) <= set(re.findall(r"--[a-z][a-z0-9-]*", capsys.readouterr().out))
    script = f"tfspk-{command.split()[0]} ="
    assert script in (Path(__file__).parents[1] / "setup.cfg").read_text()


@pytest.mark.parametrize(
    ("section", "keys"),
    [(name, keys) for name, kinds in RELEASED["sections"].items() for keys in kinds],
    ids=lambda each: each if isinstance(each, str) else each.get("type"),
)
def test_a_section_keeps_its_keys(section, keys):
    params = load_params(COMPANY.get(keys.get("type"), {}) | {section: keys})
    assert keys.items() <= to_dict(params)[section].items()


@pytest.mark.parametrize(("recipe", "fingerprint"), RELEASED["recipes"].items())
def test_a_recipe_loads_and_its_released_network_keeps_its_fingerprint(recipe, fingerprint):
    stored = to_dict(load_params(recipe)) | RELEASED["networks"][fingerprint]
    assert fingerprint_of(params_from_dict(stored, recipe), "0" * 64) == fingerprint


@pytest.mark.parametrize(("name", "arguments"), RELEASED["functions"].items())
def test_a_documented_function_keeps_its_path_and_arguments(name, arguments):
    assert_takes(pkgutil.resolve_name(":".join(name.rsplit(".", 1))), arguments)


def test_results_keep_their_members(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    model, corpus = tfspk.load("export.onnx"), open_corpus("prepared/valid", sample_rate=8000)
    gallery, trials = model.gallery("gallery.db"), read_trials("prepared/trials.txt")
    vectors = np.array([model.embed(corpus.read(row)) for row in range(len(corpus))])
    found = {
        "model": model,
        "gallery": gallery,
        "verdict": model.verify("first.wav", "second.wav"),
        "identification": gallery.identify("first.wav"),
        "enrolled": gallery.speakers()["Zoë"],
        "calibration": model.calibration,
        "run": tfspk.train("recipe.json", "prepared", run="run"),
        "corpus": corpus,
        "evaluation": evaluate(Embeddings(corpus.ids, vectors), trials),
        "trials": trials,
    }
    for kind, members in RELEASED["objects"].items():
        for name, arguments in members.items():
            member = getattr(found[kind], name)
            if arguments is not None:
                assert_takes(member, arguments)
