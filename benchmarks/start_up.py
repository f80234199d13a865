"""Time tfspk-verify on an ONNX file, beside a bare ONNX Runtime script that gives the same cosine.

Each is a whole process, from Python's start. They run in turn, and the medians are printed.
tfspk-verify should take under 3 times as long, and under 250 MB. Give mono clips at the model's
sample rate, since the bare script converts nothing.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

from measuring import run

MOST_TIMES, MOST_MEGABYTES = 3, 250
BARE = """
import sys, numpy as np, onnxruntime, soundfile
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
def embed(path):
    waveform = soundfile.read(path, dtype="float32")[0]
    feeds = {"waveform": waveform[None], "lengths": np.array([len(waveform)], np.int32)}
    return session.run(["embedding"], {x.name: feeds[x.name] for x in session.get_inputs()})[0][0]
first, second = map(embed, sys.argv[2:])
print(first @ second / np.linalg.norm(first) / np.linalg.norm(second))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="an .onnx file from tfspk-export")
    parser.add_argument("clips", nargs=2, metavar="CLIP")
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    commands: dict[str, list[object]] = {
        "bare": [sys.executable, "-c", BARE],
        "tfspk": [Path(sys.executable).with_name("tfspk-verify"), "--json"],
    }
    readings: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    for _ in range(1 + flags.rounds):  # The first round fills the caches, and is left out.
        for name, command in commands.items():
            start = time.perf_counter()
            ended = run([*command, flags.model, *flags.clips])
            printed = json.loads(ended.output)
            reading = {
                "seconds": time.perf_counter() - start,
                "processor_seconds": ended.processor_seconds,
                "peak_megabytes": ended.megabytes,
                "score": printed if name == "bare" else printed["score"],
            }
            readings[name].append(reading)
    medians = {
        name: {key: round(statistics.median(row[key] for row in rows[1:]), 3) for key in rows[0]}
        for name, rows in readings.items()
    }
    times = medians["tfspk"]["seconds"] / medians["bare"]["seconds"]
    is_met = times < MOST_TIMES and medians["tfspk"]["peak_megabytes"] < MOST_MEGABYTES
    print(json.dumps({**medians, "times_as_long": round(times, 2), "met": is_met}, indent=2))


if __name__ == "__main__":
    main()
