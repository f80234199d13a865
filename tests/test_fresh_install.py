"""A plain, unlocked `pip install`. `make test-newest` makes it, and sets TFSPK_TEST_INSTALL."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tfspk
from tests.audio.media import RATE, Track, sweep, write
from tfspk.audio import read_audio

INSTALL = os.environ.get("TFSPK_TEST_INSTALL")
pytestmark = pytest.mark.skipif(not INSTALL, reason="`make test-newest` runs it")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained by the installed command, on real speech if there is any, or else the demo corpus."""
    folder = tmp_path_factory.mktemp("fresh")
    command = [Path(INSTALL).absolute() / "bin" / "tfspk-train", "--params", "lstm", "--run", "run"]
    command += ["--set", "train.max_epochs=3", "--set", "train.steps_per_epoch=12"]
    if data := os.environ.get("TFSPK_TEST_DATA"):
        command += ["--data", Path(data).absolute() / "speech" / "dev"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "run"


def test_training_lowers_the_loss(run):
    first, *_, last = map(json.loads, (run / "history.jsonl").read_text().splitlines())
    assert last["step"] == 36
    assert last["train_loss"] < 0.9 * first["train_loss"]


@pytest.mark.parametrize("kind", ["savedmodel", "onnx", "tflite"])
def test_an_export_embeds_as_its_run_does(run, kind):
    clip, export = Path(__file__).parent / "stored" / "1" / "first.wav", run.with_name(f"a.{kind}")
    tfspk.export(run, export, format=kind)
    expected = tfspk.load(run).embed(clip)
    np.testing.assert_allclose(tfspk.load(export).embed(clip), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.wav", "pcm_s16le"),
        ("a.flac", "flac"),
        ("a.mp3", "libmp3lame"),
        ("a.opus", "libopus"),
        ("a.webm", "libopus"),
        ("a.m4a", "aac"),
        ("a.ts", "aac"),
    ],
)
def test_each_codec_is_read(tmp_path, name, codec):
    sound = sweep(1.0)
    found = read_audio(write(tmp_path / name, Track(sound, codec)), RATE)
    best_match = np.correlate(found, sound, "full").max()
    assert best_match / np.linalg.norm(found) / np.linalg.norm(sound) > 0.9
