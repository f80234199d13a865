"""Real processes that meet real faults."""

import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tfspk
from tests.commands import refusal, result, run
from tests.tiny import write_voices
from tests.training.harness import assert_identical, flags_for, history_of, newest_tensors, train

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

ENDLESS = {"train.max_epochs": 10_000}


def test_a_run_killed_at_random_moments_equals_an_unbroken_one():
    script = Path(__file__).parents[2] / "benchmarks" / "kill_and_resume.py"
    done = subprocess.run([sys.executable, script, "--kills", "4"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    found = json.loads(done.stdout)
    assert (found["kills"], found["epochs"], found["differing"]) == (4, 16, [])


def test_a_live_run_refuses_a_second_trainer_but_can_be_used(start, capsys, tmp_path, voices):
    flags = flags_for(folder := tmp_path / "run", voices, ENDLESS | {"train.checkpoint_steps": 1})
    trainer = start("train", *flags).wait_for("epoch 2 ")
    for extra in ([], ["--restart"]):
        assert "Another process is training" in refusal(capsys, "train", *flags, *extra)
    run(capsys, "export", folder)
    assert 0 <= result(capsys, "evaluate", folder, voices)["eer"] < 1
    for _ in range(20):
        assert tfspk.load(folder, checkpoint="last").labels
    assert trainer.popen.poll() is None

    trainer.kill()
    epochs = len(history_of(folder)) + 2
    assert len(train(folder, voices, {"train.max_epochs": epochs}).history) == epochs


def test_a_disk_that_takes_no_more_leaves_the_run_whole(start, tmp_path, voices):
    """A limit on the size of files fails writes as a full disk does, and needs no privileges."""
    wide = ENDLESS | {"encoder.output_channels": 4000}
    trainer = start("train", *flags_for(folder := tmp_path / "run", voices, wide))
    trainer.wait_for("epoch 1 ")
    resource.prlimit(trainer.popen.pid, resource.RLIMIT_FSIZE, (500_000, 500_000))
    assert "Cannot write a checkpoint" in (output := trainer.ends_with(2))
    assert "File too large. The earlier checkpoints are whole" in output
    assert not list(folder.rglob("*_temp*"))

    further = wide | {"train.max_epochs": len(history_of(folder)) + 2}
    resumed, unbroken = (train(path, voices, further).path for path in (folder, tmp_path / "other"))
    assert_identical(newest_tensors(resumed), newest_tensors(unbroken))


def test_a_file_that_turns_unreadable_is_named(start, tmp_path):
    data = write_voices(tmp_path / "data")
    trainer = start("train", *flags_for(tmp_path / "run", data, ENDLESS)).wait_for("epoch 1 ")
    speaker = (tmp_path / "run" / "labels.txt").read_text().split()[0]
    shutil.rmtree(data / speaker)
    assert str(data / speaker) in trainer.ends_with(2).splitlines()[-1]


def test_running_out_of_memory_suggests_what_to_change(start, tmp_path, voices):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (6 * 2**30, 6 * 2**30))

    huge = {"encoder.output_channels": 40_000, "train.batch_size": 2048, "data.max_frames": 30}
    trainer = start("train", *flags_for(tmp_path / "run", voices, huge), preexec_fn=limit)
    advice = "train.batch_size 2048 and encoder.output_channels 40000. Lower them, or raise train.a"
    assert advice in trainer.ends_with(2)
