"""Runs the commands of the manual's two walks as they stand, on a few synthetic voices."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.commands import run
from tests.tiny import write_voices

DOCS = Path(__file__).parents[1] / "docs"
pytestmark = pytest.mark.skipif(not DOCS.is_dir(), reason="docs/ is absent")
NARROW = [
    *("encoder.channels=16", "encoder.output_channels=32", "encoder.dilations=[2]"),
    'features.ensemble=["envelope", "centered"]',
]
SHORT = ["train.batch_size=16", "train.steps_per_epoch=4", "train.max_epochs=1", "train.xla=false"]


def blocks(language, name="tutorial.md"):
    page = (DOCS / name).read_text("utf-8")
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL))


def follow(name, capsys):
    """What each program printed last."""
    printed = {}
    for line in blocks("sh", name).replace("\\\n", " ").splitlines():
        # To a tiny model, everybody sounds like someone in the test set.
        program, *words = shlex.split(line.replace("--test held-out/", ""))
        if program == "tfspk-train":
            settings = SHORT if "--init-from" in words else NARROW + SHORT
            words += [word for setting in settings for word in ("--set", setting)]
        if program == "tfspk-calibrate":  # After 4 steps, a model holds over no other channel.
            words.append("--no-cohort")
        printed[program] = run(capsys, program.removeprefix("tfspk-"), *words).out
    return printed


@pytest.mark.slow
def test_the_tutorial_ends_in_a_calibrated_exported_verifier(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # Within one session, even a barely trained network tells the voices apart.
    speakers = sorted(write_voices(Path("speech"), voices=30, sessions=1, clips=4).iterdir())
    Path("test").mkdir()
    ada, bo, *_ = (sorted(x.rename(Path("test", x.name)).rglob("*.wav")) for x in speakers[:5])
    for name, clip in {"ada-1": ada[0], "ada-2": ada[1], "call": ada[2], "bo-1": bo[0]}.items():
        shutil.copy(clip, f"{name}.wav")

    printed = follow("tutorial.md", capsys)
    assert "Cllr" in printed["tfspk-evaluate"]
    assert "1% false accepts" in printed["tfspk-verify"]
    assert re.match(r"call\.wav\t(Ada|Bo|unknown)\tlog ratios", printed["tfspk-identify"])

    names = {}
    exec(blocks("python"), names)
    stored = json.loads(Path("runs/fast/calibration.json").read_text())
    assert stored["miss_rate"] < 0.7
    assert names["verdict"].threshold == stored["threshold"]
    assert f"log {names['verdict'].log_likelihood_ratio:.2f}" in printed["tfspk-verify"]


@pytest.mark.slow
def test_unlabelled_clips_end_in_a_calibrated_student(tiny_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run, "campplus-zh-en")  # A path wins over a name.
    speakers = sorted(write_voices(Path("held-out"), voices=24, sessions=1, clips=4).iterdir())
    Path("clips").mkdir()
    clips = [clip for speaker in speakers[12:] for clip in speaker.rglob("*.wav")]
    for number, clip in enumerate(clips):
        clip.rename(f"clips/{number}.wav")
    for name, clip in zip("ab", speakers[0].rglob("*.wav"), strict=False):
        shutil.copy(clip, f"{name}.wav")
    assert "1% false accepts" in follow("curating.md", capsys)["tfspk-verify"]
    assert Path("runs/adapted/history.jsonl").is_file()
