"""Measures the input pipeline alone, on a folder of audio and on ten times as much.

python tools/benchmark_input.py speech/train
"""

import argparse
import logging
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kaldiio
from measuring import in_a_new_process, megabytes

from tfspk.cli import prepare
from tfspk.cli.process import claim_process
from tfspk.config import load_params
from tfspk.corpus import open_corpus
from tfspk.framework import start_tensorflow

BATCH, FRAMES, SECONDS = 64, 200, 8
STREAMED = {"data": {"stream": True}}
# Every effect on every segment.
EVERYTHING = {
    "speeds": [0.9, 1.0, 1.1],
    **{"noise_probability": 0.4, "music_probability": 0.3, "babble_probability": 0.3},
    **{"rooms_probability": 1, "telephone_probability": 1, "gain_db": [-6, 6]},
    **{"time_masks": 2, "frequency_masks": 2, "mixup_alpha": 0.4},
}


def batches_a_second(take_one: Callable[[], object]) -> float:
    for _ in range(10):
        take_one()
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        take_one()
        count += 1
    return count / (time.perf_counter() - start)


def pipeline(sources: list[Path], changes: dict[str, Any]) -> tuple[float, float]:
    claim_process(verbose=False)
    start_tensorflow()

    from tfspk.pipeline.batches import TrainingBatches

    logging.disable(logging.WARNING)  # The ten copies share their ids.
    params = load_params({"train": {"batch_size": BATCH}, **changes})
    corpus = open_corpus(sources, same_names="separate")
    batches = iter(TrainingBatches(corpus, params, params.frontend.width).dataset())
    return BATCH * batches_a_second(batches.get_next), megabytes(peak=True)


def kaldiio_loop(sources: list[Path], _: object) -> tuple[float, float]:
    entries = [line.split()[1] for line in (sources[0] / "feats.scp").read_text().splitlines()]

    def crop() -> object:
        matrix = kaldiio.load_mat(random.choice(entries))
        start = random.randint(0, max(0, len(matrix) - FRAMES))
        return matrix[start : start + FRAMES]

    return batches_a_second(crop), megabytes(peak=True)


def prepared(audio: Path, out: Path, *flags: str) -> Path:
    if in_a_new_process(_prepare, [str(audio), str(out), "--valid-speakers", "0", *flags]):
        raise SystemExit(1)
    return out


def _prepare(arguments: list[str]) -> int:
    return prepare.main(arguments)


def compressed(features: Path, out: Path) -> Path:
    """The same Kaldi directory with matrices as `copy-feats --compress` writes them."""
    out.mkdir()
    (out / "utt2spk").write_bytes((features / "utt2spk").read_bytes())
    with kaldiio.WriteHelper(f"ark,scp:{out}/feats.ark,{out}/feats.scp", 2) as write:
        for key, matrix in kaldiio.load_scp_sequential(str(features / "feats.scp")):
            write(key, matrix)
    return out


def ten_times(corpus: Path) -> list[Path]:
    """Ten corpora that share their files on the disk."""
    copies = [corpus.with_name(f"{corpus.name}-{number}") for number in range(10)]
    for copy in copies:
        for path in (each for each in corpus.rglob("*") if each.is_file()):
            (link := copy / path.relative_to(corpus)).parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(path)
    return copies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path, help="a folder of audio")
    audio = parser.parse_args().audio
    with tempfile.TemporaryDirectory() as scratch:
        shards = prepared(audio, Path(scratch) / "shards")
        plain = prepared(audio, Path(scratch) / "plain", "--format", "kaldi", "--features")
        kaldi, augmented = compressed(plain, Path(scratch) / "kaldi"), {"augment": EVERYTHING}
        print(f"\n{'':<44}{'crops/s':>9}{'peak MB':>9}")
        for name, measure, sources, changes in [
            ("compressed features, a kaldiio loop", kaldiio_loop, [kaldi], {}),
            ("compressed features", pipeline, [kaldi], {}),
            ("compressed features, ten times as many", pipeline, ten_times(kaldi), {}),
            ("augmented waveforms", pipeline, [shards], augmented),
            ("augmented waveforms, ten times as many", pipeline, ten_times(shards), augmented),
            ("augmented waveforms, streamed", pipeline, [shards], augmented | STREAMED),
        ]:
            rate, peak = in_a_new_process(measure, sources, changes)
            print(f"{name:<44}{rate:>9,.0f}{peak:>9,.0f}", flush=True)


if __name__ == "__main__":
    main()
