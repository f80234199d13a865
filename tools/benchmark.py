"""Time tfspk against SpeechBrain on this machine's CPU, in turn, and print the ratios (Linux only).

    benchmark.py DATA PEER/bin/python [--rounds 3] [--only lstm extraction]

DATA holds speech/train, speech/dev, sounds/train and rooms. PEER is an environment with
SpeechBrain. Every measurement is a new process, and tfspk's are the real commands.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from measuring import in_a_new_process, run

Figures = dict[str, float]

SAME_WORK = {"train.batch_size": 32, "data.min_frames": 200, "data.max_frames": 200}
# What makes each recipe's step the size of SpeechBrain's.
SAME_SIZE: dict[str, dict[str, Any]] = {
    "xvector": {"embedding.hidden": []},
    "ecapa": {},
    "lstm": {
        "encoder.units": 256,
        "encoder.projection": False,
        "encoder.dropout": 0,
        "embedding.size": 192,
        "optimizer.type": "adam",  # Muon adds matrix products that the peer's SGD does not do.
    },
}
TIMED_STEPS = {"xvector": 7, "ecapa": 5, "lstm": 15}
WARM_UP_STEPS = 2
# Validation is not timed, and would only make the benchmark longer.
LITTLE_VALIDATION = {"valid.speakers": 0, "valid.clips": 8, "valid.max_frames": 200}
EVERY_EFFECT = {
    "augment.rooms_probability": 1,
    "augment.noise_probability": 0.4,
    "augment.music_probability": 0.3,
    "augment.babble_probability": 0.3,
    "augment.telephone_probability": 1,
    "augment.gain_db": [-6, 6],
    "augment.equalizer_db": 3,
    "augment.time_masks": 2,
    "augment.frequency_masks": 2,
    "augment.mixup_alpha": 0.2,
}
# What tfspk's commands ask of glibc's allocator.
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
}
TFSPK = [sys.executable, "-m", "tfspk"]


def step_figures(folder: Path) -> dict[str, list[tuple[float, float]]]:
    """The time of writing and the value of each of a run's speed summaries."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    found = defaultdict(list)
    for file in sorted((folder / "tensorboard" / "train").glob("events.*")):
        for event in EventFileLoader(str(file)).Load():
            for value in event.summary.value:
                if value.tag.startswith("speed/"):
                    found[value.tag].append((event.wall_time, float(make_ndarray(value.tensor))))
    return dict(found)


def warm_extraction(model: Path, folder: Path) -> Figures:
    """As tfspk-extract does it, after a tenth of the files have warmed it up."""
    from tfspk.cli.process import claim_process
    from tfspk.framework import start_tensorflow

    claim_process(verbose=False)
    start_tensorflow()
    import numpy as np

    from tfspk.artifacts.stored import StoredModel
    from tfspk.exporting.networks import embedder_for
    from tfspk.runtime.inputs import open_inputs

    embedder = embedder_for(StoredModel.open(str(model)))
    corpus = open_inputs(folder, embedder.card)
    embedder.extract(corpus.select(np.arange(0, len(corpus), 10)))
    started = time.perf_counter()
    seconds = embedder.extract(open_inputs(folder, embedder.card)).seconds.sum()
    return {"speed": float(seconds) / (time.perf_counter() - started)}


@dataclass(frozen=True)
class Bench:
    data: Path
    peer_python: Path
    scratch: Path

    def peer(self, *arguments: Any, variables: Mapping[str, str] | None = None) -> Figures:
        script = Path(__file__).with_name("benchmark_peer.py")
        ended = run([self.peer_python, script, *arguments], variables)
        return json.loads(ended.output.splitlines()[-1]) | {"megabytes": ended.megabytes}

    def prepared(self) -> Path:
        folder = self.scratch / "prepared"
        if not folder.exists():
            run([*TFSPK, "prepare", self.data / "speech/train", folder, "--valid-speakers=0"])
        return folder

    def train(
        self, recipe: str, data: Path, steps: int, changes: Mapping[str, Any], restart: bool = True
    ) -> tuple[dict[str, list[tuple[float, float]]], float]:
        """One epoch of tfspk-train: its speed summaries, one a step, and its peak megabytes."""
        budget = {"train.max_epochs": 1, "train.steps_per_epoch": steps, "train.summary_steps": 1}
        keys = {**SAME_WORK, **SAME_SIZE[recipe], **budget, **changes}
        flags = [f"--set={key}={json.dumps(value)}" for key, value in keys.items()]
        folder = self.scratch / recipe
        command = [*TFSPK, "train", "--params", recipe, "--data", data, "--run", folder, *flags]
        megabytes = run(command + ["--restart"] * restart).megabytes
        return in_a_new_process(step_figures, folder), megabytes

    def training(self, recipe: str) -> Figures:
        steps, data = TIMED_STEPS[recipe], self.prepared()
        theirs = self.peer("train", recipe, steps)
        rate = self.peer("rate")["flops"]
        summaries, megabytes = self.train(recipe, data, WARM_UP_STEPS + steps, LITTLE_VALIDATION)
        tuned = self.peer("train", recipe, steps, variables=KEEP_FREED_MEMORY)
        speeds = [value for _, value in summaries["speed/segments_per_second"]]
        speed = statistics.median(speeds[WARM_UP_STEPS:])
        # A multiply-add is two operations, and the backward pass has two for each forward one.
        limit = rate / (6 * theirs["multiply_adds"])
        return _compared("segments/s", speed, theirs["speed"], tuned["speed"]) | {
            "matrix-product rate, GFLOP/s": rate / 1e9,
            "share of the matrix-product limit, %": 100 * speed / limit,
            "tfspk, peak MB": megabytes,
            "SpeechBrain, peak MB": theirs["megabytes"],
            "SpeechBrain with our allocator setting, peak MB": tuned["megabytes"],
            "memory ratio": megabytes / theirs["megabytes"],
        }

    def extraction(self) -> Figures:
        files = self.data / "speech/dev"
        if not (self.scratch / "ecapa").exists():
            self.train("ecapa", self.prepared(), 1, LITTLE_VALIDATION)
        theirs = self.peer("extract", files)
        ours = in_a_new_process(warm_extraction, self.scratch / "ecapa", files)
        tuned = self.peer("extract", files, variables=KEEP_FREED_MEMORY)
        return _compared("times real time", ours["speed"], theirs["speed"], tuned["speed"])

    def waiting(self) -> Figures:
        """From the compressed files, for long enough to use up the batches made ahead."""
        noise, rooms = str(self.data / "sounds/train"), str(self.data / "rooms")
        changes = {
            "augment.noise": noise,
            "augment.rooms": rooms,
            **EVERY_EFFECT,
            **LITTLE_VALIDATION,
        }
        summaries, _ = self.train("ecapa", self.data / "speech/train", 12, changes)
        shares = [value for _, value in summaries["speed/data_wait_share"]]
        return {"share of an ECAPA step, %": 100 * statistics.mean(shares[6:])}

    def starting(self) -> Figures:
        """With the recipe's own validation, which a new run does once before its first step."""
        figures = {}
        for name, epochs in [("a new run", 1), ("its second start", 2)]:
            started, changes = time.time(), {"train.max_epochs": epochs}
            summaries, _ = self.train("ecapa", self.data / "speech/train", 1, changes, epochs == 1)
            ended, _ = summaries["speed/segments_per_second"][-1]
            figures[f"to the end of the first step of {name}, s"] = ended - started
        return figures

    def answering(self) -> Figures:
        mistake = ["--params=ecapa", "--set=train.batch_sise=8", f"--run={self.scratch / 'none'}"]
        figures = {}
        for name, flags, status in [("--help", ["--help"], 0), ("a parameter error", mistake, 2)]:
            started = time.perf_counter()
            run([*TFSPK, "train", *flags], status=status)
            figures[f"{name}, s"] = time.perf_counter() - started
        return figures


def _compared(unit: str, ours: float, theirs: float, tuned: float) -> Figures:
    return {
        f"tfspk, {unit}": ours,
        f"SpeechBrain, {unit}": theirs,
        f"SpeechBrain with our allocator setting, {unit}": tuned,
        "speed ratio": ours / theirs,
        "speed ratio, with our allocator setting": ours / tuned,
    }


JOBS: dict[str, Callable[[Bench], Figures]] = {
    **{recipe: partial(Bench.training, recipe=recipe) for recipe in SAME_SIZE},
    "extraction": Bench.extraction,
    "waiting": Bench.waiting,
    "starting": Bench.starting,
    "answering": Bench.answering,
}


def summary(rounds: Sequence[Figures]) -> list[str]:
    """A line a figure: its median over the rounds, then the lowest and the highest."""
    lines = []
    for name in rounds[0]:
        values = [each[name] for each in rounds]
        digits = 0 if max(values) >= 100 else 1 if max(values) >= 5 else 2
        middle, low, high = (f"{f(values):,.{digits}f}" for f in (statistics.median, min, max))
        lines.append(f"  {name:<58}{middle:>7}  ({low} to {high})")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("peer_python", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=list(JOBS), default=list(JOBS))
    flags = parser.parse_args()
    for needed in (flags.data / "speech/train", flags.peer_python):
        if not needed.exists():
            parser.error(f"{needed} does not exist")
    if flags.rounds < 1:
        parser.error("--rounds must be 1 or more")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(flags.data.absolute(), flags.peer_python, Path(scratch))
        for name in flags.only:
            rounds = [JOBS[name](bench) for _ in range(flags.rounds)]
            print(name, *summary(rounds), sep="\n", flush=True)


if __name__ == "__main__":
    main()
