"""Time several models in turn, from files to embeddings, and compare each with the first.

    benchmark_embedding.py FOLDER MODEL [MODEL ...]

FOLDER is laid out by speaker. Export runs to ONNX first, since that is how a named model runs.
"""

import argparse
import statistics
from pathlib import Path

from measuring import in_a_new_process
from speed import warm_extraction

ROUNDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+")
    flags = parser.parse_args()
    if not flags.folder.is_dir():
        parser.error(f"{flags.folder} is not a folder")
    rounds = [
        [in_a_new_process(warm_extraction, model, flags.folder) for model in flags.models]
        for _ in range(ROUNDS)
    ]
    speeds = [statistics.median(each) for each in zip(*rounds, strict=True)]
    for model, speed in zip(flags.models, speeds, strict=True):
        print(f"{model}: {speed:,.0f} times real time, {speed / speeds[0]:.2f} times the first")


if __name__ == "__main__":
    main()
