"""Importing from a file or the hub, and models by name."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tfspk
from tests.importing.published import (
    FIXTURES,
    HYPERPARAMS,
    PLAIN_CONFIG,
    campplus_tensors,
    ecapa_tensors,
    saved,
)
from tests.tiny import cosine
from tfspk.__main__ import main
from tfspk.artifacts.stored import EXPORT_CARD, StoredModel
from tfspk.base.errors import UserError
from tfspk.exporting import export
from tfspk.importing import importer
from tfspk.importing.catalogue import NAMES
from tfspk.importing.importer import import_model
from tfspk.importing.named import cache_entry, is_cached, locate

CAMPPLUS = NAMES["campplus"]
CAMPPLUS_FILES = {
    "avg_model.pt": saved(campplus_tensors(512)),
    "config.yaml": PLAIN_CONFIG.encode(),
}
ECAPA_FILES = {
    "embedding_model.ckpt": saved(ecapa_tensors()),
    "hyperparams.yaml": HYPERPARAMS.encode(),
}


@pytest.fixture(autouse=True)
def published(hub):
    hub.repositories[CAMPPLUS.hub_id] = CAMPPLUS_FILES | {"voxceleb_CAM++.onnx": b"large"}
    hub.repositories["funasr/campplus"] = {"campplus_cn_common.bin": saved(campplus_tensors(192))}
    hub.repositories["someone/ecapa"] = ECAPA_FILES | {"custom.py": b"", "classifier.ckpt": b""}


@pytest.fixture
def written(monkeypatch):
    """Stores the card alone, where the network does not matter. Lists where it did."""
    paths = []

    class Unbuilt:
        def __init__(self, card, weights, _source):
            self.card = card.with_weights(weights)

    def write(task, path, chosen):
        paths.append((path, chosen))
        task.card.write(path / EXPORT_CARD)

    monkeypatch.setattr("tfspk.exporting.networks.restore_task", Unbuilt)
    monkeypatch.setattr(export, "write_checked", write)
    return paths


def put(files):
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)


@pytest.mark.slow
def test_a_hub_model_is_fetched_once_then_runs_without_tensorflow_and_is_adapted(hub, voices):
    clip = next(voices.rglob("*.wav"))
    model = tfspk.load("someone/ecapa")
    assert hub.downloads == sorted(ECAPA_FILES)  # No code, and no classifier.
    assert model.labels == ()
    assert model.card.provenance.source == "https://huggingface.co/someone/ecapa"

    hub.requests.clear()
    script = f"""
import sys, tfspk
print(tfspk.load("someone/ecapa").embed({str(clip)!r}).tolist())
assert not {{"tensorflow", "huggingface_hub", "tfspk.importing.importer"}} & set(sys.modules)
"""
    before = np.array(json.loads(subprocess.check_output([sys.executable, "-c", script])))
    brief = {"train.max_epochs": 1, "train.steps_per_epoch": 2, "train.batch_size": 4}
    brief |= {"train.xla": False, "data.min_frames": 30, "data.max_frames": 30}
    brief |= {"train.select_by": "last"}  # Two steps need not beat the starting weights.
    run = tfspk.train("adapt", voices, run="run", init_from="someone/ecapa", overrides=brief)
    adapted = tfspk.load(run.path)
    after = adapted.embed(clip)
    assert cosine(before, after) > 0.999
    assert np.abs(after - before).max() > 1e-3  # More than ONNX and TensorFlow differ by rounding.
    assert adapted.card.provenance == model.card.provenance
    assert hub.requests == []


def test_a_name_and_its_ids_share_one_entry_that_one_of_several_callers_makes(hub, written):
    url = f"https://huggingface.co/{CAMPPLUS.hub_id}"
    ways = ["campplus", "CAMPPLUS", CAMPPLUS.hub_id, f"hf://{CAMPPLUS.hub_id.lower()}", Path(url)]
    with ThreadPoolExecutor(len(ways)) as pool:
        (folder,) = set(pool.map(locate, ways))
    assert written == [(folder, "twin")] and hub.downloads == sorted(CAMPPLUS_FILES)
    card = StoredModel.open(folder).card
    assert (card.provenance.source, card.params.frontend.window_type) == (url, "hamming")
    assert "CC BY 4.0" in card.provenance.licence and "WeSpeaker" in card.provenance.credit
    assert StoredModel.open(locate("campplus-zh")).card.params.frontend.window_type == "povey"


@pytest.mark.parametrize(
    "path", ["campplus", "someone/ecapa", "mine/typo", "runs/lstm", "a/model.onnx", "a/b/c", "xyz"]
)
def test_a_path_wins_and_a_mistyped_one_is_sent_nowhere(path, hub):
    for folder in ("campplus", "someone/ecapa", "mine"):
        Path(folder).mkdir(parents=True)
    assert locate(path) == path
    assert hub.requests == []


def test_a_mistyped_name_is_corrected(hub):
    with pytest.raises(UserError, match=r"no such file or folder\. Did you mean .* 'campplus'"):
        locate("camplus")
    with pytest.raises(UserError, match=r"no file or folder other/ecapa, and .*404"):
        locate("other/ecapa")


def test_without_a_network_the_message_leads_to_a_working_name(hub, written, capsys):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(UserError) as failure:
        locate("campplus")
    assert f"Download avg_model.pt and config.yaml from {CAMPPLUS.url}" in str(failure.value)
    assert not is_cached(CAMPPLUS.hub_id)

    put({f"FOLDER/{name}": content for name, content in CAMPPLUS_FILES.items()})
    assert main(str(failure.value).partition("run: tfspk-")[2].split()) == 0
    assert StoredModel.open(locate("campplus")).card.provenance == CAMPPLUS.provenance
    capsys.readouterr()
    assert main(["models", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["models"]
    assert [each["name"] for each in listed if each["cached"]] == ["campplus"]


def test_what_cannot_be_fetched_or_converted_here_is_said_before_any_request(hub, monkeypatch):
    with pytest.raises(UserError, match=r"campplus_cn_en_common\.pt from https://modelscope\.cn"):
        locate("campplus-zh-en")
    monkeypatch.setattr(importer, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"needs TensorFlow.*tfspk-export campplus --output"):
        locate("campplus")
    put({"file": b""})
    monkeypatch.setenv("TFSPK_CACHE", "file")
    with pytest.raises(UserError, match="Set TFSPK_CACHE"):
        locate("campplus")
    assert hub.requests == []


def test_a_download_that_is_no_model_is_not_cached(hub):
    hub.repositories[CAMPPLUS.hub_id]["avg_model.pt"] = CAMPPLUS_FILES["avg_model.pt"][:-99]
    with pytest.raises(UserError, match="cannot be read as a PyTorch checkpoint"):
        locate("campplus")
    assert not cache_entry(CAMPPLUS.hub_id).exists()


@pytest.mark.slow
def test_after_a_killed_download_several_processes_make_one_entry(hub, start, voices):
    words, hub.stalls = ["verify", "campplus", *sorted(voices.rglob("*.wav"))[:2]], True
    first = start(*words)
    assert hub.stalled.wait(300), first.output
    first.kill()
    assert not is_cached(CAMPPLUS.hub_id)

    hub.stalls = False
    outputs = [each.ends_with(0) for each in [start(*words) for _ in range(3)]]
    assert sum("Converting and checking" in each for each in outputs) == 1
    assert all("tfspk-calibrate campplus" in each for each in outputs)
    assert main(["calibrate", "campplus", str(voices), "--far", "0.1"]) == 0
    assert main(["export", "campplus", "--output", "model.onnx"]) == 0
    card = StoredModel.open("model.onnx").card
    assert card.is_calibrated and card.provenance == CAMPPLUS.provenance


def test_the_command_prints_the_front_end_and_takes_the_first_releases_flags(
    hub, written, capsys, caplog
):
    Path("someone").mkdir()  # It hides the hub's owner, unless the id is marked.
    flags = ["--output", "model", "--python", "nowhere/python", "--revision", "v1"]
    assert main(["import", "hf://someone/ecapa", *flags]) == 0
    assert capsys.readouterr().out == "model\n" and written == [(Path("model"), "savedmodel")]
    assert "Front end: SpeechBrain's (10 mel bands" in caplog.text
    assert any("/someone/ecapa/revision/v1" in path for _, path in hub.requests)


def test_3d_speakers_file_name_settles_front_end_and_licence(written):
    content = saved(campplus_tensors(192))
    put({"campplus_cn_en_common.pt": content, "renamed.pt": content})
    known = import_model(".", "known")
    assert known.frontend.startswith("3d-speaker") and known.card.provenance.licence == "Apache-2.0"
    assert known.weights == sum(each.size for each in campplus_tensors(192).values())
    renamed = import_model("renamed.pt", "renamed", frontend="3d-speaker")
    assert renamed.card.fingerprint == known.card.fingerprint
    assert renamed.card.provenance.licence.startswith("not known")


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, ["models/avg_model.pt"], "no file or folder models/avg_model.pt"),
        ({"mine/a": b""}, ["mine/ecapa"], "write hf://OWNER/NAME"),
        ({"a.txt": b""}, ["."], "holds no PyTorch checkpoint"),
        ({"a.pt": b"", "b.pt": b""}, ["."], "several checkpoints (a.pt, b.pt)"),
        ({"a.pt": b""}, ["."], "a.pt is empty"),
        ({"a.onnx": b"\x08\x07"}, ["a.onnx"], "a.onnx is not a PyTorch checkpoint"),
        ({"a.pt": b"version https://git-lfs.github.com/spec/v1"}, ["a.pt"], "git lfs pull"),
        ({}, [str(FIXTURES / "one-tensor.pt")], "holds no named tensors"),
        ({}, [str(FIXTURES / "zip.pt")], "holds weight, bias, running_mean and 11 more: not a"),
        ({"model": b"notes"}, ["campplus"], "model exists already. Give --output"),
        (ECAPA_FILES, [".", "--output", "."], ". exists already"),
        (ECAPA_FILES, [".", "--revision", "v1"], "Drop --revision"),
        (ECAPA_FILES, [".", "--name", "camplus"], "Did you mean 'campplus'?"),
        (ECAPA_FILES, [".", "--name", "ecapa"], "holds another network (ecapa, 7)"),
        ({"a.pt": CAMPPLUS_FILES["avg_model.pt"]}, ["."], "Give --frontend wespeaker for"),
    ],
)
def test_mistakes_are_explained(files, arguments, message, hub, capsys):
    put(files)
    assert main(["import", "--output", "model", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert hub.requests == [] and not Path("model").is_dir()


def test_the_list_gives_each_models_figures_and_terms(capsys):
    assert main(["models"]) == 0
    listed = capsys.readouterr().out
    assert listed.splitlines()[1].split()[:6] == ["campplus", "29", "MB", "512", "0.80%", "English"]
    for each in tfspk.published_models():
        assert (
            f"{each.name}: {each.url}\n  Licence: {each.licence}. Credit: {each.credit}" in listed
        )
