"""What parameters are refused, and what the message says."""

import dataclasses
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfspk import UserError
from tfspk.config import Params, load_params, params_from_dict, to_dict
from tfspk.config.loading import recipes
from tfspk.config.schema import flatten


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"trian": {}}, "trian is not a key. Did you mean 'train'?"),
        ({"train": {"batchsize": 8}}, "train.batchsize is not a key. Did you mean 'train.batch_s"),
        ({"seed": 1, "batch_size": 8}, "Did you mean 'train.batch_size'?"),
        ({"optimizer": {"zzz": 1}}, "Choose from: type, learning_rate, momentum"),
        ({"encoder": {"type": "tdnn", "units": 8}}, "is not a key when encoder.type is tdnn"),
        ({"encoder": {"type": "lsmt"}}, 'encoder.type is "lsmt", but must be one of: lstm, '),
        ({"optimizer": {"type": "lion"}}, "must be one of: adam, adamw, muon, sgd"),
        ({"frontend": {"type": "mel", "power": True}}, "is true, but must be one of: 1, 2."),
        ({"schedule": {"type": "file"}}, "schedule.path is missing."),
        ({"train": 5}, "train is 5, but must be a section"),
        ({"train": {"batch_size": "8"}}, 'is "8", but must be a whole number. Remove the quotes'),
        ({"train": {"batch_size": 8.5}}, "is 8.5, but must be a whole number."),
        ({"train": {"batch_size": True}}, "is true, but must be a whole number."),
        ({"train": {"batch_size": None}}, "is null, but must be a whole number."),
        ({"train": {"batch_size": 0}}, "is 0, but must be 1 or more."),
        ({"train": {"batch_size": 2**40}}, "must be at most 2147483647."),
        ({"train": {"synchronize_norm": 1}}, "is 1, but must be true or false."),
        ({"optimizer": {"learning_rate": float("nan")}}, "is NaN, but must be a finite number."),
        ({"optimizer": {"learning_rate": 0}}, "is 0, but must be above 0."),
        ({"augment": {"noise": 2024}}, "is 2024, but must be text. Put it in quotes."),
        ({"augment": {"speeds": 1.0}}, "must be a list in [square brackets]."),
        ({"augment": {"speeds": [1, 9]}}, "augment.speeds[1] is 9, but must be from 0.5 to 2."),
        ({"augment": {"noise_snr": [1, 2, 3]}}, "must be a list of 2 values."),
        ({"augment": {"noise_snr": [9, 2]}}, "noise_snr is [9.0, 2.0], but the lower bound comes"),
        ({"data": {"min_frames": 300}}, "data.min_frames is 300, above data.max_frames (200)"),
        ({"data": {"segments_per_speaker": 5}}, "not a multiple of data.segments_per_speaker (5)"),
        ({"optimizer": {"nesterov": True}}, "optimizer.nesterov is true, which needs"),
        ({"objective": {"type": "ge2e"}}, "data.segments_per_speaker is 1, but objective.type"),
        ({"features": {"vad": {}}}, "features.vad reads the log energy"),
        ({"frontend": {"high_freq": 9000}}, "half the sample rate (8000)"),
        ({"embedding": {"node": "outptu"}}, "Did you mean 'output'?"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(content, message):
    with pytest.raises(UserError, match=r"^mine\.json: ") as refusal:
        params_from_dict(content, "mine.json")
    assert message in str(refusal.value)


def test_values_take_their_keys_types():
    params = load_params(
        {
            "train": {"max_epochs": 1e2},
            "optimizer": {"type": "SGD", "learning_rate": 1},
            "augment": {"speeds": [1, 0.9], "noise": Path("noise")},
        }
    )
    assert repr(params.train.max_epochs) == "100"
    assert repr(params.optimizer.learning_rate) == "1.0"
    assert params.optimizer.type == "sgd"
    assert (params.augment.speeds, params.augment.noise) == ((1.0, 0.9), "noise")


def test_parameters_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Params().train.batch_size = 1


RESOLVED = {name: to_dict(load_params(name)) for name in recipes()}
FLAT = [pair for content in RESOLVED.values() for pair in flatten(content).items()]
KEYS = st.sampled_from(sorted({key for key, _ in FLAT} | set(to_dict(Params()))))
WORDS = st.sampled_from(sorted({value for _, value in FLAT if isinstance(value, str)}))
NAMES = st.sampled_from(sorted({name for key, _ in FLAT for name in key.split(".")} | {"extends"}))
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 9)
    | st.integers()
    | st.floats()
    | st.text()
    | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.parametrize("name", RESOLVED)
def test_every_recipe_loads_and_survives_being_saved(name):
    params = load_params(name)
    assert params.description
    assert load_params(json.loads(json.dumps(to_dict(params)))) == params


@settings(max_examples=300)
@given(st.sampled_from(sorted(RESOLVED)), KEYS, VALUES, st.booleans())
def test_any_change_is_refused_or_survives_being_saved(name, key, value, demo):
    try:
        params = load_params(RESOLVED[name], {key: value}, demo)
    except UserError:
        return
    assert load_params(json.loads(json.dumps(to_dict(params), allow_nan=False))) == params


@settings(max_examples=150)
@given(st.dictionaries(NAMES | st.text() | st.integers(), VALUES, max_size=3), st.booleans())
def test_any_content_gives_parameters_or_a_message(content, demo):
    with suppress(UserError):
        assert isinstance(load_params(content, demo=demo), Params)


@settings(max_examples=150)
@given(KEYS | st.text(), st.text() | st.text("[]{}:,&*!'\"<-1e. a"))
def test_any_assignment_gives_parameters_or_a_message(key, value):
    with suppress(UserError):
        assert isinstance(load_params(None, [f"{key}={value}"]), Params)
