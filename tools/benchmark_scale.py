"""Measures the start on a corpus of VoxCeleb2's size and of ten times that, and memory by epoch.

    python tools/benchmark_scale.py

The corpora are real indexes over sparse files, so they take little room on the disk.
"""

import logging
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import in_a_new_process, megabytes

from tfspk.audio.waveform import Audio
from tfspk.cli.process import claim_process
from tfspk.config import load_params
from tfspk.corpus import Corpus
from tfspk.corpus.prepared import ShardReader, write_index
from tfspk.framework import start_tensorflow

UTTERANCES, SPEAKERS, PER_SHARD, EPOCHS = 1_100_000, 6_000, 1_000, 50


def write_corpus(folder: Path, times: int) -> None:
    count, random = times * UTTERANCES, np.random.default_rng(0)
    labels = np.sort(random.integers(times * SPEAKERS, size=count)).astype(np.int32)
    lengths = random.integers(4 * 16000, 12 * 16000, size=count)
    names = [f"id{label:05}/{row // 8:011x}/{row % 8:05}.m4a" for row, label in enumerate(labels)]
    shard_of, place = np.divmod(random.permutation(count), PER_SHARD)
    room = 2 * int(lengths.max())
    folder.mkdir()
    shards = [folder / f"{number}.tfrecord" for number in range(count // PER_SHARD)]
    for shard in shards:
        with shard.open("wb") as file:
            file.truncate(PER_SHARD * room)
    corpus = Corpus(
        name=folder.name,
        content=Audio(16000),
        label_names=tuple(f"id{label:05}" for label in range(times * SPEAKERS)),
        ids=np.array(names, object),
        labels=labels,
        sessions=np.arange(count, dtype=np.int32) // 8,
        lengths=lengths,
        weights=np.ones(count, np.float32),
        items=np.arange(count),
        reader=ShardReader(shards, np.zeros(0, [("shard", "i4"), ("offset", "i8")]), Audio(16000)),
    )
    write_index(folder, corpus, shards, shard_of, place * room)


def first_batch(folder: Path) -> tuple[float, float]:
    """Seconds and peak megabytes from the index to a batch of the `ecapa` recipe."""
    claim_process(verbose=False)
    start_tensorflow()

    from tfspk.pipeline.batches import TrainingBatches
    from tfspk.training.data import DataSources, open_data

    start, before = time.perf_counter(), megabytes()
    data = open_data(params := load_params("ecapa"), DataSources.of(folder))
    next(iter(TrainingBatches(data.train, params, params.frontend.width).dataset()))
    return time.perf_counter() - start, megabytes(peak=True) - before


def memory_by_epoch(run: Path) -> list[float]:
    """Of a small x-vector with augmentation, on the demo corpus."""
    claim_process(verbose=False)
    start_tensorflow()

    import tfspk

    used = []

    def note(record: logging.LogRecord) -> bool:
        if record.getMessage().startswith("epoch"):
            used.append(megabytes())
        return False

    logging.getLogger("tfspk.training.progress").addFilter(note)
    small = {"encoder.channels": 32, "encoder.output_channels": 64, "valid.max_batches": 2}
    small |= {"train.max_epochs": EPOCHS, "train.steps_per_epoch": 10}
    tfspk.train("xvector-small", run=run, overrides=small)
    return used


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for times in (1, 10):
            in_a_new_process(write_corpus, folder := Path(scratch) / f"corpus-{times}", times)
            seconds, memory = in_a_new_process(first_batch, folder)
            print(
                f"{times * UTTERANCES:,} utterances: {seconds:.1f} s, {memory:,.0f} MB", flush=True
            )
        used = in_a_new_process(memory_by_epoch, Path(scratch) / "run")
    for epoch in (1, 10, 20, 30, 40, EPOCHS):
        print(f"after epoch {epoch}: {used[epoch - 1]:,.0f} MB")


if __name__ == "__main__":
    main()
