"""Finding a recipe, `extends`, `--set` and the demo's limits."""

import json
from pathlib import Path

import pytest

from tfspk import UserError
from tfspk.config import load_params, recipe_name, to_dict
from tfspk.config.encoders import Tdnn
from tfspk.config.loading import MAX_EXTENDED_FILES, recipes
from tfspk.config.schema import flatten


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, **content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(content))
    return name


def test_every_file_in_params_is_a_recipe():
    assert sorted(recipes().values()) == sorted((Path(__file__).parents[2] / "params").glob("*.*"))


def test_a_recipe_is_found_by_name_from_any_folder():
    assert load_params("BLSTM") == load_params("blstm.json") == load_params(recipes()["blstm"])
    assert load_params("blstm").encoder.bidirectional
    assert recipe_name("some/where/v1.2.yaml") == recipe_name("v1.2") == "v1.2"


@pytest.mark.parametrize(
    ("name", "advice"),
    [("xvectr", "Did you mean 'xvector'"), ("gone/lstm.json", "'lstm'"), ("z" * 300, "Choose")],
    ids=["misspelt", "missing file", "long"],
)
def test_an_unknown_recipe_is_refused(name, advice):
    with pytest.raises(UserError, match=f"neither a parameter file nor a recipe.*{advice}"):
        load_params(name)


def test_later_parents_and_then_the_file_itself_win():
    write("sub/a.json", seed=1, train={"max_epochs": 1, "batch_size": 1, "summary_steps": 1})
    write("sub/b.yaml", train={"max_epochs": 2, "batch_size": 2})
    params = load_params(write("sub/c.json", extends=["a.json", "b"], train={"max_epochs": 3}))
    train = params.train
    assert (params.seed, train.summary_steps, train.batch_size, train.max_epochs) == (1, 1, 2, 3)


def test_a_file_can_extend_the_recipe_of_its_own_name():
    assert load_params(write("lstm.json", extends="lstm", seed=5)) == load_params(
        recipes()["lstm"], {"seed": 5}
    )


def test_another_type_of_part_starts_from_its_own_defaults():
    assert load_params("lstm", ["encoder.type=tdnn"]).encoder == Tdnn()


def test_the_same_type_in_other_letters_keeps_its_keys():
    parent = write("a.json", encoder={"type": "LSTM", "units": 7})
    assert load_params(parent, ["encoder.type=lstm"]).encoder.units == 7


def test_another_optimizer_keeps_the_learning_rate():
    parent = write("a.json", optimizer={"type": "adam", "learning_rate": 0.25})
    assert load_params(parent, ["optimizer.type=sgd"]).optimizer.learning_rate == 0.25


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"extends": "b"}, "leads back to it"),
        ({"extends": "lstn"}, "a.json: extends 'lstn' is neither.*'lstm'"),
        ({"extends": 3}, "must name a recipe or a file"),
        ({"extends": ["lstm"] * (MAX_EXTENDED_FILES + 1)}, "more than 64 files"),
        ({"format_version": 99}, "needs a newer tfspk"),
    ],
)
def test_a_bad_parent_or_version_is_refused(content, message):
    write("b.json", extends="a")
    with pytest.raises(UserError, match=message):
        load_params(write("a.json", **content))


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("optimizer.learning_rate=1e-3", 0.001),
        ("optimizer.learning_rate = .5 ", 0.5),
        ("train.max_epochs=1e2", 100),
        ("train.max_epochs=010", 10),
        ("frontend.high_freq=-400", -400.0),
        ("optimizer.clip_norm=null", None),
        ("train.xla=False", False),
        ("features.normalize=none", "none"),
        ("augment.speeds=[0.9,1,1.1]", [0.9, 1.0, 1.1]),
        ("embedding.hidden=[]", []),
        ("init.freeze=[encoder/*, '*norm']", ["encoder/*", "*norm"]),
        ("augment.noise=null", None),
        ("augment.noise='null'", "null"),
        ('augment.noise=" a "', " a "),
    ],
)
def test_set_reads_values(assignment, value):
    found = flatten(to_dict(load_params("lstm", [assignment])))[assignment.split("=")[0].strip()]
    assert repr(found) == repr(value)


@pytest.mark.parametrize(
    "path",
    [
        *("2024", "007", "1e-3", "1.50", "2024_01", "no", "nan", "~", "C:\\noise\\new", "a=b"),
        *("[old] noise", "{a}", "take #2: café", "*", "&a", "'90s", "s3://bucket/a,b"),
    ],
)
def test_set_keeps_a_path_as_it_was_typed(path):
    assert load_params("lstm", [f"augment.noise={path}"]).augment.noise == path
    rates = load_params("lstm", ["schedule.type=file", f"schedule.path={path}"]).schedule
    assert rates.path == path


def test_set_takes_sections_and_tables_and_the_last_one_wins():
    typed = load_params("lstm", ["encoder={units: 8, layers: 3}", "encoder.units=9"])
    assert typed == load_params("lstm", {"encoder.units": 9, "encoder.layers": 3})
    assert (typed.encoder.units, typed.encoder.layers) == (9, 3)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("seed", "write KEY=VALUE"),
        ("=1", "write KEY=VALUE"),
        ("augment.noise=", "has no value.*augment.noise=null"),
        ("augment.speeds=[1,", "not valid YAML"),
        ("augment.speeds=0.9,1.0", "square brackets"),
        ("optimizer.learning_rate=0,01", 'is "0,01", but must be a number'),
        ("train.batch=8", "with `overrides`: train.batch is not a key.*train.batch_size"),
        pytest.param("seed" + ".a" * 5000 + "=1", "must be a whole number", id="deep"),
    ],
)
def test_a_bad_assignment_is_refused(assignment, message):
    with pytest.raises(UserError, match=message):
        load_params("lstm", [assignment])


def test_the_demo_shortens_a_run_but_never_lengthens_it_or_overrules_set():
    content = {"train": {"max_epochs": 2, "batch_size": 256, "steps_per_epoch": 9000}}
    train = load_params(content, demo=True).train
    assert (train.max_epochs, train.batch_size) == (2, 32)
    assert train.steps_per_epoch < 9000
    assert load_params(content, ["train.batch_size=128"], demo=True).train.batch_size == 128


def test_the_demos_batch_still_holds_whole_speakers():
    content = {"data": {"segments_per_speaker": 10}, "train": {"batch_size": 640}}
    assert load_params(content, demo=True).train.batch_size == 30


@pytest.mark.parametrize("name", recipes())
def test_every_recipe_fits_the_demo(name):
    assert load_params(name, demo=True).train.max_epochs <= load_params(name).train.max_epochs


def test_same_network_takes_the_network_of_the_starting_model():
    start = load_params("xvector")
    params = load_params({"init": {"same_network": True}}, start=start)
    assert (params.encoder, params.frontend) == (start.encoder, start.frontend)
    assert params.optimizer != start.optimizer


def test_a_recipe_takes_a_low_rate_another_schedule_and_longer_demo_crops():
    low = load_params("ecapa", ["optimizer.learning_rate=1e-4"])
    assert low.schedule.min_learning_rate == pytest.approx(1e-4 * 2e-4 / 0.4)
    assert load_params("ecapa", ["schedule.type=cosine"]).schedule.warmup == 0.04
    assert load_params("lstm", ["data.min_frames=150"], demo=True).data.frame_counts == (150,)


def test_a_mistake_keeps_its_remedy_and_its_path_apart_from_its_message():
    with pytest.raises(UserError) as refusal:
        load_params(write("mine.json", train={"batchsize": 8}))
    error = refusal.value
    assert (error.code, error.path) == ("invalid_parameter", "mine.json")
    assert error.message == "The file: train.batchsize is not a key."
    assert error.remedy == "Did you mean 'train.batch_size'?"
