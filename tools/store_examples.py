"""Writes a tiny example of everything that users store, for later releases to open.

    python tools/store_examples.py tests/stored/NAME

Add a new folder whenever a format changes, and never rewrite an old one.
"""

import argparse
import json
import os
import shutil
from pathlib import Path
from typing import Any

import soundfile

import tfspk
from tfspk.cli import export, prepare
from tfspk.preparation.demo import demo_corpus

RECIPE: dict[str, Any] = {
    "data": {"min_frames": 15, "max_frames": 15},
    "frontend": {"sample_rate": 8000, "num_mel_bins": 8},
    "encoder": {"type": "tdnn", "channels": 4, "output_channels": 8, "dilations": [1] * 5},
    "embedding": {"size": 4},
    "optimizer": {"learning_rate": 0.02},
    "schedule": {"type": "constant"},
    "valid": {"speakers": 0, "clips": 2},
    "train": {
        "batch_size": 8,
        "max_epochs": 1,
        "steps_per_epoch": 100,
        "keep_checkpoints": 1,
        "select_by": "last",
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    (folder := parser.parse_args().folder).mkdir(parents=True)
    os.chdir(folder)  # So that no absolute path is stored.
    corpus = demo_corpus(8000, voices=10, sessions=1, clips=2)
    for row, name in enumerate(corpus.ids):
        Path("audio", name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(f"audio/{name}.wav", corpus.read(row, 4000, 2400), 8000)
    Path("recipe.json").write_text(json.dumps(RECIPE) + "\n")
    prepare.main(["audio", "prepared", "--params=recipe.json", "--jobs=1"])
    model = tfspk.load(tfspk.train("recipe.json", "prepared", run="run"))
    model.calibrate("prepared", far=0.2)
    for name in ("export", "export.onnx", "export.tflite"):
        export.main(["run", "--output", name])
    first, second = sorted(Path("audio").rglob("*.wav"))[:2]
    model.gallery("gallery.db").enroll("Zoë", second)
    expected = {
        "embedding": model.embed(first).tolist(),
        "log_likelihood_ratio": model.verify(first, second).log_likelihood_ratio,
    }
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    first.rename("first.wav")
    second.rename("second.wav")
    for unneeded in ("audio", "run/tensorboard"):
        shutil.rmtree(unneeded)


if __name__ == "__main__":
    main()
