"""Kills a training process with SIGKILL again and again, and compares the run with an unbroken one.

    python benchmarks/kill_and_resume.py --kills 50

Every second kill waits until a checkpoint is being written. Exits with 1 if anything differs.
"""

import argparse
import json
import logging
import multiprocessing
import os
import random
import sys
import tempfile
import time
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

STEPS_PER_EPOCH = 5
# Small, with everything that a resumed run must pick up: dropout, augmentation, and a rate so high
# that epochs are rolled back.
RECIPE: dict[str, Any] = {
    "data": {"min_frames": 30, "max_frames": 40},
    "augment": {"gain_db": [-6, 6], "time_masks": 1},
    "frontend": {"num_mel_bins": 16},
    "encoder": {"type": "tdnn", "channels": 16, "output_channels": 16},
    "embedding": {"size": 8, "dropout": 0.2},
    "optimizer": {"learning_rate": 0.02},
    "schedule": {"type": "accept_reject", "factor": 0.9, "min_epochs": 10_000},
    "valid": {"speakers": 2, "clips": 4, "max_frames": 60},
    "train": {
        "batch_size": 8,
        "steps_per_epoch": STEPS_PER_EPOCH,
        "checkpoint_steps": 2,
        "summary_steps": 1,
        "xla": False,
    },
}


def train(data: Path, run: Path, epochs: int) -> None:
    import tfspk

    logging.getLogger("tfspk").setLevel(logging.WARNING)
    tfspk.train(RECIPE, data, run=run, overrides={"train.max_epochs": epochs})


def write_voices(folder: Path) -> None:
    import soundfile

    from tfspk.preparation.demo import demo_corpus

    corpus = demo_corpus(16000, voices=8, sessions=2, clips=2)
    for row, name in enumerate(corpus.ids):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{name}.wav", corpus.read(row, 0, 16000), 16000)


def kill_at_random(process: BaseProcess, run: Path, while_writing: bool) -> tuple[bool, bool]:
    """Whether the process was killed, and whether it left a checkpoint half written."""

    def names() -> set[str]:
        folders = [run / "checkpoints" / kind for kind in ("", "best", "accepted")]
        return {f"{each}/{name}" for each in folders if each.is_dir() for name in os.listdir(each)}  # noqa: PTH208

    def is_writing() -> bool:
        return any("_temp" in name for name in names())

    earlier = names()
    while process.is_alive() and names() <= earlier:
        time.sleep(0.002)
    time.sleep(random.uniform(0, 0.25))
    while process.is_alive() and while_writing and not is_writing():
        time.sleep(0.0005)
    process.kill()
    process.join()
    if process.exitcode not in (0, -9):
        sys.exit(f"The trainer failed with status {process.exitcode}.")
    return process.exitcode == -9, is_writing()


def record_of(run: Path) -> dict[str, Any]:
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    from tfspk.restoring.weights import checkpoints_in, read_arrays
    from tfspk.training.run_folder import RunFolder

    record: dict[str, Any] = {
        "history": [line | {"segments_per_second": 0} for line in RunFolder(run).read_history()]
    }
    for kind in ("recent", "best"):
        arrays = read_arrays(checkpoints_in(run / "checkpoints", kind)[0][1])
        record[kind] = {name: value.tobytes() for name, value in arrays.items() if "/" in name}
    for name in ("train", "validation"):
        events = EventAccumulator(str(run / "tensorboard" / name), {"tensors": 0}).Reload()
        record[name] = [(each.step, each.tensor_proto) for each in events.Tensors("loss")]
    return record


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted = parser.parse_args().kills
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["tfspk.training.trainer"])  # TensorFlow is imported once.
    epochs, kills, half_written = 4 * wanted, 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        data, unbroken, broken = (Path(scratch) / name for name in ("data", "unbroken", "broken"))
        write_voices(data)
        while kills < wanted:
            (process := processes.Process(target=train, args=(data, broken, epochs))).start()
            killed, writing = kill_at_random(process, broken, while_writing=kills % 2 == 0)
            if not killed:
                break
            kills, half_written = kills + 1, half_written + writing
        for run in (broken, unbroken):
            (process := processes.Process(target=train, args=(data, run, epochs))).start()
            process.join()
        found, expected = record_of(broken), record_of(unbroken)
    differing = [name for name in expected if found[name] != expected[name]]
    result = {
        "kills": kills,
        "while_writing": half_written,
        "epochs": len(found["history"]),
        "rolled_back": sum(not line["accepted"] for line in found["history"]),
        "differing": differing,
    }
    print(json.dumps(result))
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
