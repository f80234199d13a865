"""Runs what the manual of the last release teaches, which later releases must keep.

stored/manual.md holds its Python examples and its commands. stored/1/parameters.json holds the
keys of a recipe, and the fingerprints of the released networks.
"""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import tfspk
from tests.examples import STORED
from tests.plugins import registry_restored  # noqa: F401
from tests.tiny import TINY, write_voices
from tfspk.__main__ import main
from tfspk.artifacts.fingerprint import fingerprint_of
from tfspk.config import load_params, params_from_dict, to_dict
from tfspk.scoring.embeddings import Output
from tfspk.scoring.trials import write_trials

MANUAL = (STORED.parent / "manual.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"^## ([^\n]+)\n.*?^```\w+\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL))
COMMANDS = (BLOCKS["commands"] + BLOCKS["flags"]).splitlines()
PARAMETERS = json.loads((STORED / "parameters.json").read_text())
PUBLIC_NAMES = """
    load extract diarize published_models import_model export evaluate calibrate score score_turns
    train_backend adapt_backend calibrate_backend prepare download cluster audit train find_lr
    inspect plot doctor register AnomalyFigures Audit ClassFigures Clustering Diarization
    Evaluation Gallery Identification Model NoSpeech Prepared TagFigures Turn UserError Verdict
    Voiceprint
"""
CONTRACT_NAMES = """
    Encoder EncoderOptions Encoded Pooling PoolingOptions Objective ObjectiveOptions Progress Count
    Whole Positive NonNegative Share BelowOne require Conv1D Conv2D BatchNorm time_mean time_softmax
    fill_padding frame_mask Dense LayerNorm Dropout Layer check_part BrokenContract
"""
# What a recipe with a part of this type needs in its other sections.
OTHER_SECTIONS = {
    "ge2e": {"data": {"segments_per_speaker": 4}},
    "semihard_triplet": {"data": {"segments_per_speaker": 4}},
    "angular_triplet": {"data": {"segments_per_speaker": 4}},
    "angular_prototypical": {"data": {"segments_per_speaker": 4}},
    "sigmoid": {"task": {"type": "tag"}},
    "tag": {"objective": {"type": "sigmoid"}},
    "reconstruction": {"task": {"type": "anomaly"}, "encoder": {"type": "c2ae"}},
    "anomaly": {"objective": {"type": "reconstruction"}, "encoder": {"type": "c2ae"}},
}


def run_example(title, replacements=None, **variables):
    """Runs one of the manual's examples, and returns its variables."""
    code = BLOCKS[title]
    for old, new in (replacements or {}).items():
        assert old in code
        code = code.replace(old, new)
    exec(code, variables)
    return variables


@pytest.fixture
def files(tmp_path, monkeypatch, pair):
    """Works in a folder with the clips that the manual names, and with a tiny calibrated model."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "export.onnx", "tiny.onnx")
    ada, bo = pair
    clips = {"ada-1.wav": ada, "ada-2.wav": ada[80:], "call.wav": ada[160:], "bo-1.wav": bo}
    for name, samples in (clips | {"meeting.mp4": np.concatenate([ada, bo, ada])}).items():
        soundfile.write(name, samples, 8000, format="WAV")


def test_every_public_name_is_kept():
    assert set(PUBLIC_NAMES.split()) <= set(tfspk.__all__)
    assert all(callable(getattr(tfspk, name)) for name in PUBLIC_NAMES.split())


def test_calibrating_verifying_enrolling_and_diarizing(files, capsys):
    write_voices(Path("held-out"), voices=5, sessions=1, clips=4)
    # The tiny model tells few voices apart, so only `force` stores its fit for so low a rate.
    changes = {'"campplus"': '"tiny.onnx"', "far=0.01": "far=0.01, force=True"}
    model = run_example("python 1", changes)["model"]
    verified, logged_in, turns = capsys.readouterr().out.splitlines()
    assert {verified, logged_in} <= {"True", "False"}
    assert turns.startswith(("[Turn(", "(Turn("))
    assert model.calibration == tfspk.load("tiny.onnx").calibration
    assert model.calibration.false_accept_rate == 0.01


def test_the_tutorials_service(files, capsys):
    tfspk.load("tiny.onnx").gallery("people.db").enroll("Ada", "ada-1.wav")
    verdict = run_example("tutorial 1", {"models/fast": "tiny.onnx"})["verdict"]
    assert capsys.readouterr().out.split() == ["True", str(verdict.log_likelihood_ratio), "Ada"]


def test_the_members_of_a_model(files, pair):
    model = tfspk.load("tiny.onnx", vad=False, chunk_size=500, min_chunk_size=20, normalize=False)
    stored = json.loads((STORED / "expected.json").read_text())
    assert (model.sample_rate, model.fingerprint) == (8000, stored["fingerprint"])
    assert model.labels == tuple((STORED / "run" / "labels.txt").read_text().split())

    embedding = model.embed("ada-1.wav")
    with Path("ada-1.wav").open("rb") as file:
        forms = [file, Path("ada-1.wav").read_bytes(), pair[0], (pair[0] * 32768).astype(np.int16)]
        np.testing.assert_allclose(model.embed(forms), [embedding] * 4, atol=1e-4)
    assert model.embed(np.repeat(pair[0], 2), sample_rate=16000).shape == embedding.shape
    start, end, window = model.embed_windows("meeting.mp4", seconds=2, step=1)[0]
    assert (start, end, window.shape) == (0, pytest.approx(2, abs=0.1), embedding.shape)

    voiceprint = model.voiceprint("ada-1.wav")
    assert 0 < voiceprint.speech <= voiceprint.seconds == pytest.approx(1.5, abs=0.05)
    score = model.score("ada-1.wav", "bo-1.wav")
    assert model.score(embedding, model.voiceprint("bo-1.wav")) == pytest.approx(score, abs=1e-5)
    verdict = model.verify(voiceprint, "bo-1.wav", threshold=100)
    assert (verdict.threshold, verdict.accepted, verdict.reason) == (100, False, None)
    assert verdict.score == pytest.approx(score, abs=1e-5)
    with pytest.raises(tfspk.NoSpeech) as refused:
        model.verify(voiceprint, np.random.default_rng(0).normal(0, 0.1, 16000))
    assert isinstance(refused.value, tfspk.UserError)

    found = model.diarize("meeting.mp4")
    assert {turn.speaker for turn in (*found.turns, *found.exclusive_turns)} == set(found.centroids)
    with pytest.raises(tfspk.UserError, match="speaker"):  # It is for classifiers and detectors.
        model.predict("ada-1.wav", id=None)


def test_the_members_of_a_gallery(files, pair):
    gallery = tfspk.load("tiny.onnx").gallery("people.db")
    assert gallery.enroll("Ada", "ada-1.wav", "ada-2.wav") == 2
    assert gallery.enroll("Ada", "ada-1.wav") == 0
    assert gallery.enroll_corpus([(pair[1], "Bo")]) == 1
    assert gallery.verify("Ada", "call.wav").accepted
    found = gallery.identify("call.wav", top=3)
    assert (found.speaker, list(found.candidates), found.reason) == ("Ada", ["Ada", "Bo"], None)
    assert found.candidates["Ada"].accepted
    ada = gallery.speakers()["Ada"]
    assert ada.clips == 2
    assert 0 < ada.speech <= ada.seconds
    assert gallery.remove("Ada") == 2


@pytest.mark.slow
def test_training_on_pairs(tmp_path, monkeypatch, voices, capsys):
    monkeypatch.chdir(tmp_path)
    recipe = TINY | {"train": TINY["train"] | {"max_epochs": 1, "steps_per_epoch": 1}}
    Path("fast").write_text(json.dumps(recipe))  # A file wins over a recipe of the same name.
    Path("test").symlink_to(voices)
    clips = sorted(voices.rglob("*.wav"))
    speakers = [clip.parents[1].name for clip in clips]
    run = run_example("python 2", tfspk=tfspk, clips=clips, speakers=speakers)["run"]
    assert run.path.resolve() == Path(run.location).resolve() == tmp_path.resolve() / "runs/mine"
    assert [epoch["epoch"] for epoch in run.history] == [1]
    assert f"{run.best} 0." in capsys.readouterr().out


def test_a_plugin(tmp_path, monkeypatch):
    from tfspk import contract

    assert set(CONTRACT_NAMES.split()) <= set(dir(contract))
    (tmp_path / "gated.py").write_text(BLOCKS["plugins 1"])
    monkeypatch.syspath_prepend(tmp_path)
    try:
        # test_plugins.py makes the slow checks, of XLA and of the exports.
        run_example("plugins 2", {"8})": "8}, xla=False, formats=())"})
    finally:
        sys.modules.pop("gated", None)
    assert load_params({"encoder": {"type": "gated", "channels": 32}}).encoder.kernel == 5


def test_corpora(tmp_path, voices, write_wav):
    from tfspk.corpus import companion_validation, is_anomalous, open_corpus
    from tfspk.corpus.kaldi import read_ark, write_ark
    from tfspk.preparation.pairs import pair_up

    found = run_example("data 1", {"voxceleb1/wav": str(voices)})
    whole = soundfile.read(sorted(voices.rglob("*.wav"))[0], dtype="float32")[0]
    np.testing.assert_array_equal(found["crop"], whole[8000:])
    write_wav("stereo/ada/1.wav", channels=2)
    assert open_corpus(tmp_path / "stereo", sample_rate=16000, channels=2).read(0).shape[1] == 2
    assert pair_up(found["corpus"], count=10, seed=0).tags.sum() == 20
    assert (is_anomalous("anomaly_id_00_1.wav"), is_anomalous("normal_id_00_1.wav")) == (1, 0)
    for name in ("seq_diff_train.npz", "seq_diff_val.npz"):
        (tmp_path / name).touch()
    assert companion_validation(tmp_path / "seq_diff_train.npz") == tmp_path / "seq_diff_val.npz"
    write_ark(tmp_path / "a.ark", tmp_path / "a.scp", [("key", np.eye(2))])
    np.testing.assert_equal(dict(read_ark(tmp_path / "a.ark")), {"key": np.eye(2)})


def test_scoring(tmp_path, monkeypatch, embedded_voices, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, names in enumerate([("dev.npz", "dev-trials.txt"), ("test.npz", "trials.txt")]):
        embeddings, trials = embedded_voices(noise=0.1, seed=seed)
        Output.parse(names[0]).write(embeddings)
        write_trials(names[1], trials)
    found = run_example("scoring 1")
    eer, accepted = capsys.readouterr().out.split()
    assert (float(eer) < 0.05, accepted, found["cosine"] > 0.9) == (True, "True", True)


class Parsed(BaseException):
    """Stops a command as soon as it has accepted its arguments."""


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_takes_its_flags(line, monkeypatch):
    def stop(verbose):
        raise Parsed

    # Every command calls this before it does anything, so that none downloads or opens a port.
    monkeypatch.setattr("tfspk.cli.command.claim_process", stop)
    name, *words = shlex.split(line.removeprefix("tfspk")[1:])
    with pytest.raises(Parsed):
        main([name, *words])
    assert f"tfspk-{name} =" in (Path(__file__).parents[1] / "setup.cfg").read_text()


@pytest.mark.parametrize("section", PARAMETERS["sections"])
def test_a_section_of_a_recipe_keeps_its_keys(section):
    for keys in PARAMETERS["sections"][section]:
        params = load_params(OTHER_SECTIONS.get(keys.get("type"), {}) | {section: keys})
        assert keys.items() <= to_dict(params)[section].items()


@pytest.mark.parametrize(("recipe", "fingerprint"), PARAMETERS["recipes"].items())
def test_a_recipe_loads_and_its_released_network_keeps_its_fingerprint(recipe, fingerprint):
    stored = to_dict(load_params(recipe)) | PARAMETERS["networks"][fingerprint]
    assert fingerprint_of(params_from_dict(stored, recipe), "0" * 64) == fingerprint
