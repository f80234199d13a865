"""Trains each encoder's recipe briefly, narrowed for a CPU, and prints its EER before and after.

    python tools/compare_encoders.py speech/ runs/encoders [RECIPE...]

The folder holds train/, dev/ and dev-trials.txt. Runs that are finished are only measured again.
"""

import argparse
import contextlib
import io
import json
from pathlib import Path
from typing import Any

import tfspk
from tfspk.cli import evaluate
from tfspk.cli.process import claim_process
from tfspk.config import load_params, to_dict
from tfspk.config.params import NETWORK
from tfspk.framework import start_tensorflow

# The short training, but for what `NARROWED` changes.
TRAINING = {
    "data": {"min_frames": 100, "max_frames": 100, "sampling": "duration"},
    "objective": {"type": "aam_softmax", "margin_ramp": [0.1, 0.5]},
    "optimizer": {"type": "adamw", "learning_rate": 0.004, "weight_decay": 0.05, "clip_norm": 5},
    "schedule": {"type": "linear", "warmup": 0.1},
    "valid": {"speakers": 0, "clips": 16, "max_frames": 200},
    "train": {"batch_size": 32, "max_epochs": 1, "steps_per_epoch": 300, "select_by": "last"},
}
TDNN = {"encoder.channels": 128, "encoder.output_channels": 384}
DENSE = {"embedding.size": 128, "embedding.hidden": [128]}
# With no normalised output, so short a training leaves these embeddings almost on one line.
ONE_DENSE = {"embedding": {"size": 128, "hidden": [], "output_norm": True, "node": "output"}}
GENTLER = {"optimizer.learning_rate": 0.001}  # For the deepest two.
RESNET = {"encoder.channels": 8, "frontend.num_mel_bins": 32, "train.xla": True}
REDIMNET = {"encoder.time_kernels": [7, 31], "frontend.num_mel_bins": 24}
NARROWED: dict[str, dict[str, Any]] = {
    "lstm": {},
    "blstm": {"encoder.units": 96},
    "xvector": TDNN | ONE_DENSE,
    "tdnn": TDNN | DENSE,
    "etdnn": TDNN
    | ONE_DENSE
    | {"embedding.output_activation": False, "encoder.channels": 96}
    | GENTLER,
    "tdnnf": TDNN | DENSE | {"encoder.input_channels": 96, "encoder.bottleneck": 32},
    "ecapa": {"encoder.channels": 64, "encoder.output_channels": 192},
    "ecapa-c1024": {"encoder.channels": 128, "encoder.output_channels": 192},
    "resnet18": RESNET,
    "resnet34": RESNET | {"embedding.output_norm": True} | GENTLER,
    "campplus": {
        **{"encoder.head_channels": 4, "encoder.growth": 16, "encoder.layers": [2, 3, 2]},
        **{"encoder.channels": 64, "frontend.num_mel_bins": 40, "embedding.size": 128},
    },
    "redimnet-b0": REDIMNET | {"encoder.channels": 5, "encoder.blocks": [1] * 5},
    "redimnet-b2": REDIMNET | {"encoder.channels": 4, "encoder.blocks": [1] * 6},
}


def params_of(recipe: str) -> dict[str, Any]:
    published = to_dict(load_params(recipe))
    network = {section: published[section] for section in NETWORK}
    return dict(to_dict(load_params(network | TRAINING, NARROWED[recipe])))


def eer_of(run: Path, checkpoint: str, speech: Path) -> float:
    flags = [run, speech / "dev", "--trials", speech / "dev-trials.txt", "--bootstrap", 0]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        evaluate.main([*map(str, flags), "--checkpoint", checkpoint, "--json"])
    return float(json.loads(printed.getvalue())["eer"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("recipes", nargs="*", metavar="RECIPE", default=list(NARROWED))
    flags = parser.parse_args()
    chosen = {recipe: params_of(recipe) for recipe in flags.recipes}
    claim_process(verbose=False)
    start_tensorflow()
    for recipe, params in chosen.items():
        run = tfspk.train(params, flags.speech / "train", run=flags.runs / recipe).path
        before, after = (eer_of(run, checkpoint, flags.speech) for checkpoint in ("0", "last"))
        print(f"| `{recipe}` | {before:.1%} | {after:.1%} |", flush=True)


if __name__ == "__main__":
    main()
