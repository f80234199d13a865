"""tfspk-import without PyTorch or a network: reading and downloading are replaced."""

import sys
from unittest import mock

import numpy as np
import pytest

import tfspk
from tests.importing.published import HYPERPARAMS, ecapa_tensors
from tests.tiny import cosine
from tfspk.__main__ import main
from tfspk.base.errors import UserError
from tfspk.importing import checkpoint
from tfspk.importing.locating import find_checkpoint


@pytest.fixture(autouse=True)
def download(tmp_path, monkeypatch):
    """The Hub's client, which gives a folder of SpeechBrain's files."""
    folder = tmp_path / "snapshot"
    folder.mkdir()
    (folder / "hyperparams.yaml").write_text(HYPERPARAMS)
    for name in ("classifier.ckpt", "embedding_model.ckpt"):
        (folder / name).write_bytes(b"PK\x03\x04")
    monkeypatch.chdir(tmp_path)
    with mock.patch("huggingface_hub.snapshot_download", autospec=True) as client:
        client.return_value = str(folder)
        yield client


def test_an_import_embeds_and_is_adapted(download, voices, monkeypatch, capsys):
    def read(path, _):
        assert path.name == "embedding_model.ckpt"
        return checkpoint.Checkpoint(path, ecapa_tensors())

    monkeypatch.setattr(checkpoint, "read_checkpoint", read)
    flags = ["--output", "model", "--python", sys.executable, "--revision", "v1"]
    assert main(["import", "someone/ecapa", *flags]) == 0
    assert capsys.readouterr().out == "model\n"
    assert download.call_args.args == ("someone/ecapa",)
    assert download.call_args.kwargs["revision"] == "v1"
    assert not any("*" in each or ".py" in each for each in download.call_args[1]["allow_patterns"])

    imported, clip = tfspk.load("model"), next(voices.rglob("*.wav"))
    assert imported.labels == ()
    brief = {"train.max_epochs": 1, "train.steps_per_epoch": 2, "train.batch_size": 4}
    brief |= {"train.xla": False, "data.min_frames": 30, "data.max_frames": 30}
    run = tfspk.train("adapt", voices, run="run", init_from="model", overrides=brief)
    before, after = imported.embed(clip), tfspk.load(run.path).embed(clip)
    assert cosine(before, after) > 0.999 and not np.array_equal(before, after)


@pytest.mark.parametrize(
    "source", ["snapshot/ecapa", "hf://snapshot/ecapa", "https://huggingface.co/snapshot/ecapa"]
)
def test_a_local_folder_hides_a_hub_name_unless_it_is_marked(source, download):
    if ":" in source:
        assert find_checkpoint(source).name == "embedding_model.ckpt"
        assert download.call_args.args == ("snapshot/ecapa",)
    else:
        with pytest.raises(UserError, match=r"no file or folder snapshot/ecapa.*hf://"):
            find_checkpoint(source)
        download.assert_not_called()


def test_a_failed_download_is_explained(download):
    download.side_effect = RuntimeError("404 Client Error.\nRequest ID: 7")
    with pytest.raises(UserError, match=r"Cannot fetch a/b .*\(404 Client Error\.\)"):
        find_checkpoint("a/b")


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, ["models/avg_model.pt"], "no file or folder models/avg_model.pt"),
        ({"a.txt": b""}, ["."], "holds no PyTorch checkpoint"),
        ({"a.pt": b"", "b.pt": b""}, ["."], "several checkpoints (a.pt, b.pt)"),
        ({"a.pt": b""}, ["."], "a.pt is empty"),
        ({"a.onnx": b"\x08\x07"}, ["a.onnx"], "a.onnx is not a PyTorch checkpoint"),
        ({"a.pt": b"version https://git-lfs.github.com/spec/v1"}, ["a.pt"], "git lfs pull"),
        ({"model": b"notes"}, ["snapshot"], "model exists already"),
        ({}, ["snapshot", "--output", "snapshot"], "snapshot exists already"),
        ({}, ["snapshot", "--revision", "v1"], "Drop --revision"),
        ({}, ["snapshot", "--python", "nowhere/python"], "no such program"),
        ({"torch.py": b"raise ImportError"}, ["snapshot"], "lacks PyTorch 2.6 or later"),
        ({"torch.py": b"raise OSError('no libfoo')"}, ["snapshot"], "status 1. OSError: no libfoo"),
    ],
)
def test_mistakes_are_explained(files, arguments, message, download, tmp_path, monkeypatch, capsys):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert main(["import", "--output", "model", "--python", sys.executable, *arguments]) == 2
    assert message in capsys.readouterr().err
    download.assert_not_called()


def test_a_missing_extra_is_named_before_any_download(download, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["import", "someone/ecapa", "--output", "model"]) == 2
    error = capsys.readouterr().err
    assert "pip install" in error and "[import]" in error and "--python" in error
    download.assert_not_called()
