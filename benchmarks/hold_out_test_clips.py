"""Set aside test clips of the speakers that have many, for closed-set figures.

Writes three manifests into OUT: test.csv, train.csv with every other clip, and
train-tested.csv with those of train.csv whose speakers are in test.csv.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from tfspk.corpus import open_corpus
from tfspk.preparation.split import hold_out_clips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of <speaker>/<session>/<audio>")
    parser.add_argument("out", type=Path)
    parser.add_argument("--least", type=int, default=20, help="clips that a speaker must have")
    parser.add_argument("--clips", type=int, default=3, help="test clips a speaker")
    flags = parser.parse_args()

    corpus = open_corpus(flags.data, sample_rate=16000)
    tested = corpus.select(np.bincount(corpus.labels)[corpus.labels] >= flags.least)
    rest, test = hold_out_clips(tested, flags.clips * len(tested.label_names))
    if test is None:
        parser.error(f"no clips to hold out of {flags.data}: lower --least or raise --clips")
    others = sorted(set(corpus.ids) - set(test.ids))
    flags.out.mkdir(parents=True, exist_ok=True)
    for name, ids in [("train", others), ("train-tested", [*rest.ids]), ("test", [*test.ids])]:
        with (flags.out / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            rows = [(flags.data.resolve() / clip, clip.partition("/")[0]) for clip in ids]
            csv.writer(file).writerows([("path", "speaker"), *rows])
        print(f"{name}.csv: {len(ids):,} clips")


if __name__ == "__main__":
    main()
