"""The cost of a gallery at the usual size and at ten times that, without the network's own.

python benchmarks/gallery.py MODEL
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tfspk
from tfspk.verification.gallery_file import ClipSource, EmbeddingOrigin, EnrolledClip, GalleryFile


def seconds_for(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = tfspk.load(parser.parse_args().model)
    size, random = model.embedder.embedding_size, np.random.default_rng(0)
    print(f"Embeddings of size {size}.")
    for count in (10_000, 100_000):
        voices = [tfspk.Voiceprint(x, 3) for x in random.standard_normal((count, size), np.float32)]
        with tempfile.TemporaryDirectory() as folder:
            clips = [
                EnrolledClip(f"user {n}", ClipSource(), voice) for n, voice in enumerate(voices)
            ]
            GalleryFile(path := Path(folder, "many.db")).add(
                EmbeddingOrigin(model.fingerprint), clips
            )
            identify = partial(model.gallery(path).identify, voices[0])
            first, later = seconds_for(identify), seconds_for(identify, 20)
            print(f"{count:,} speakers: identify {first:.2f} s at first, then {1e3 * later:.1f} ms")
            enroll = partial(model.gallery(Path(folder, "one.db")).enroll, "Ada", *voices[::10])
            print(f"{count // 10:,} clips of one speaker: enroll {seconds_for(enroll):.2f} s")


if __name__ == "__main__":
    main()
