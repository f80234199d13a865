"""How far digital silence in both clips moves a model's scores.

python benchmarks/silence.py MODEL FOLDER    (FOLDER holds <speaker>/**/<clip>)
"""

import argparse
import io
from collections.abc import Callable

import numpy as np
import soundfile
from numpy.typing import NDArray

import tfspk
from tfspk.corpus import open_corpus

RATE = 16000


def dropout(clip: NDArray, seconds: float) -> NDArray:
    muted, middle = clip.copy(), len(clip) // 2
    muted[middle : middle + round(seconds * RATE)] = 0
    return muted


def gated(clip: NDArray) -> NDArray:
    """Zeros in place of the quietest fifth of the 50 ms blocks."""
    blocks = clip[: len(clip) // 800 * 800].reshape(-1, 800)
    levels = blocks.std(axis=1, keepdims=True)
    return (blocks * (levels > np.quantile(levels, 0.2))).ravel()


def as_mp3(clip: NDArray) -> bytes:
    soundfile.write(file := io.BytesIO(), clip, RATE, format="MP3")
    return file.getvalue()


CONDITIONS: dict[str, Callable[[NDArray], NDArray | bytes]] = {
    "clean": lambda clip: clip,
    "20 ms dropout": lambda clip: dropout(clip, 0.02),
    "60 ms dropout": lambda clip: dropout(clip, 0.06),
    "0.1 s dropout": lambda clip: dropout(clip, 0.1),
    "2 s of padding": lambda clip: np.pad(clip, RATE),
    "noise gate": gated,
    "mp3": as_mp3,
    "0.1 s dropout, mp3": lambda clip: as_mp3(dropout(clip, 0.1)),
    "padding, mp3": lambda clip: as_mp3(np.pad(clip, RATE)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth clip")
    flags = parser.parse_args()
    model, corpus = tfspk.load(flags.model), open_corpus(flags.folder, sample_rate=RATE)
    rows = np.arange(0, len(corpus), flags.every)
    clips, labels = [corpus.read(row) for row in rows], corpus.labels[rows]
    pairs = np.triu_indices(len(rows), 1)
    same = labels[pairs[0]] == labels[pairs[1]]
    threshold = None
    print(f"{'':<20}{'impostors':>10}{'targets':>9}{'false accepts':>15}")
    for name, change in CONDITIONS.items():
        vectors = model.embed([change(clip) for clip in clips], RATE)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        scores = (vectors @ vectors.T)[pairs]
        threshold = np.quantile(scores[~same], 0.99) if threshold is None else threshold
        means = f"{scores[~same].mean():>10.3f}{scores[same].mean():>9.3f}"
        print(f"{name:<20}{means}{np.mean(scores[~same] > threshold):>15.1%}", flush=True)


if __name__ == "__main__":
    main()
