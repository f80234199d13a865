"""Data, runs and exports in object stores: TensorFlow's own in memory, and a local S3 server."""

import importlib.util
import json
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tfspk
from tests.commands import refusal, result, run
from tests.processes import free_addresses
from tests.tiny import TINY
from tfspk import UserError
from tfspk.base import remote
from tfspk.base.files import replacing, write_text
from tfspk.corpus import open_corpus
from tfspk.preparing import prepare
from tfspk.training import run_folder

SMALL_BUFFER = "--set=data.shuffle_buffer=32"


@pytest.fixture
def store():
    return f"ram://{uuid.uuid4().hex}"


@pytest.fixture
def recipe(tmp_path):
    (path := tmp_path / "tiny.json").write_text(json.dumps(TINY))
    return path


def read(url):
    with tf.io.gfile.GFile(url) as file:
        return file.read()


@pytest.mark.slow
def test_from_preparing_to_verifying_with_nothing_on_the_disk(
    capsys, caplog, monkeypatch, tmp_path, store, recipe, voices
):
    monkeypatch.chdir(tmp_path)
    data, folder = f"{store}/data", f"{store}/run"
    advice = run(capsys, "prepare", voices, data, "--jobs=1").out.splitlines()[-1].split()
    assert "is not empty" in refusal(capsys, "prepare", voices, data)
    flags = ["--params", recipe, *advice[3:], "--run", folder, SMALL_BUFFER]
    assert f"{data}/trials.txt" in flags
    run(capsys, "train", *flags, "--set=train.max_epochs=1")
    run(capsys, "train", *flags, "--set=train.keep_checkpoints=2")
    assert f"tfspk-export {folder}" in caplog.text
    history = [json.loads(line) for line in read(f"{folder}/history.jsonl").splitlines()]
    assert [line["step"] for line in history] == [4, 8]
    kept = sorted(name for name in remote.list_files(f"{folder}/checkpoints") if name[:2] == "ck")
    assert [name for name in kept if name.endswith("index")] == ["ckpt-4.index", "ckpt-8.index"]

    assert run(capsys, "export", folder).out.strip() == f"{folder}/export/1"
    assert "is not an export" in refusal(capsys, "export", folder, "--output", data)
    run(capsys, "calibrate", f"{folder}/export", data, "--far", 0.2)
    assert "calibration.json" in remote.list_files(f"{folder}/export/1/assets.extra")
    assert 0 <= result(capsys, "evaluate", f"{folder}/export/1", f"{data}/valid")["eer"] < 1
    clip = next(voices.rglob("*.wav"))
    embeddings = [tfspk.load(model).embed(clip) for model in (folder, f"{folder}/export")]
    np.testing.assert_allclose(*embeddings, atol=1e-5)

    run_folder.open_run(folder).move_aside()
    assert not remote.list_files(folder)
    assert read(f"{folder}.old-1/history.jsonl").count("\n") == 2
    assert [path.name for path in tmp_path.iterdir()] == ["tiny.json"]


def test_a_live_lease_refuses_and_a_dead_one_lapses(monkeypatch, store):
    monkeypatch.setattr(run_folder, "RENEWAL_SECONDS", 0.4)
    first, second = run_folder.open_run(store), run_folder.open_run(store)
    with first.locked():
        with pytest.raises(UserError, match="Another process is training"), second.locked():
            pass
        left_by_a_kill = read(f"{store}/.lease")
    tf.io.write_file(f"{store}/.lease", left_by_a_kill)
    with second.locked():
        second.publish()
        with pytest.raises(UserError, match="Another process is training"):
            first.publish()


def test_what_marks_files_as_whole_goes_up_after_them_and_removals_come_last(monkeypatch, store):
    mirror, seen, original = remote.Mirror(store), [], remote._upload

    def watched(path, url):
        seen.append((path.name, "old.index" in remote.list_files(store)))
        original(path, url)

    mirror.path.mkdir()
    (mirror.path / "old.index").write_text("1")
    mirror.push()
    (mirror.path / "old.index").rename(mirror.path / "new.index")
    (mirror.path / "z.data").write_text("2")
    monkeypatch.setattr(remote, "_upload", watched)
    mirror.push()
    assert seen == [("z.data", True), ("new.index", True)]
    assert remote.list_files(store) == {"new.index": 1, "z.data": 1}


@pytest.mark.parametrize("earlier", [{}, {"saved_model.pb": "old", "variables/data": "old"}])
@pytest.mark.parametrize("failure", [UserError("The connection broke."), KeyboardInterrupt()])
def test_a_failed_upload_leaves_what_was_there(monkeypatch, store, earlier, failure):
    version, upload, failures = f"{store}/1", remote._upload, [None, failure]
    for name, text in earlier.items():
        tf.io.write_file(f"{version}/{name}", text)

    def breaking(path, url):
        if failures and (error := failures.pop(0)):
            raise error
        upload(path, url)

    monkeypatch.setattr(remote, "_upload", breaking)
    with pytest.raises(type(failure)), replacing(Path(version)) as scratch:
        for name in ("saved_model.pb", "variables/data", "variables/more"):
            write_text(scratch / name, "new")
    assert {name: read(f"{version}/{name}") for name in remote.list_files(version)} == earlier
    assert tf.io.gfile.exists(version) == bool(earlier)


def test_opening_a_corpus_lists_each_folder_once_and_asks_for_no_shard(monkeypatch, store, voices):
    prepare(voices, store)
    spy = mock.Mock(wraps=tf.io.gfile)
    with monkeypatch.context() as patch:
        patch.setattr(remote, "connect", lambda url: nullcontext(spy))
        assert len(open_corpus(store)) == 32
    assert [call.args[0] for call in spy.listdir.mock_calls] == [
        store + side for side in ("", "/valid", "/train")
    ]
    assert {name for name, *_ in spy.method_calls} == {"isdir", "listdir", "copy"}
    assert ".tfrecord" not in str(spy.method_calls)
    tf.io.gfile.remove(shard := tf.io.gfile.glob(f"{store}/train/*.tfrecord")[0])
    with pytest.raises(UserError, match=f"{shard} is missing"):
        open_corpus(store)


def test_what_is_not_there_is_named_by_its_url(capsys, store):
    assert f"{store} is neither a tfspk run" in refusal(capsys, "export", store)
    assert f"{store} is not a prepared" in refusal(
        capsys, "train", "--params=lstm", "--data", store
    )


@pytest.mark.skipif(bool(importlib.util.find_spec("tensorflow_io")), reason="the extra is there")
@pytest.mark.parametrize("scheme", ["s3", "hdfs", "az"])
def test_without_the_extra_the_install_command_is_given(capsys, scheme):
    message = refusal(capsys, "train", "--params=lstm", "--run", f"{scheme}://127.0.0.1/run")
    assert "pip install" in message
    assert "[io]" in message


@pytest.fixture
def s3():
    """The environment that leads a client to a new local server, and to nothing else."""
    (address,) = free_addresses(1)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", address.split(":")[1]]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                try:
                    direct.open(urllib.request.Request(f"http://{address}/bucket", method="PUT"))
                    break
                except OSError:
                    assert server.poll() is None
                    time.sleep(0.2)
            yield {
                "S3_ENDPOINT": f"http://{address}",
                "AWS_ACCESS_KEY_ID": "testing",
                "AWS_SECRET_ACCESS_KEY": "testing",
                "AWS_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "no_proxy": "127.0.0.1",
            }
        finally:
            server.kill()


@pytest.mark.s3
def test_training_is_killed_resumes_and_exports_on_s3(start, s3, recipe, voices):
    def command(*words, status=0):
        return start(*words, environment=s3).ends_with(status)

    data, folder = "s3://bucket/data", "s3://bucket/runs/tiny"
    command("prepare", voices, data, "--jobs=1")
    flags = ["train", "--params", recipe, "--data", data, "--run", folder, SMALL_BUFFER]
    killed = start(*flags, "--set=train.max_epochs=10000", environment=s3).wait_for("epoch 3 ")
    killed.kill()
    epochs = killed.output.count("\nepoch ") + 2
    resumed = command(*flags, f"--set=train.max_epochs={epochs}")
    assert "Resuming at step" in resumed
    assert "epoch 1 " not in resumed
    assert f"Finished with epoch {epochs}," in resumed
    assert command("export", folder).endswith(f"{folder}/export/1\n")
    assert '"eer"' in command("evaluate", f"{folder}/export/1", data, "--json")
    assert "neither a tfspk run" in command("export", "s3://bucket/nothing", status=2)
