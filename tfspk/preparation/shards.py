"""Turning the staged parts into the shards and indexes of a prepared folder."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.terminal import ProgressBar
from tfspk.corpus.prepared import write_index
from tfspk.corpus.table import Corpus
from tfspk.preparation.staging import SHARD_BYTES, Staged


def write_shards(folder: Path, staged: Staged, train: Corpus, valid: Corpus | None) -> None:
    """Makes `folder` open as the whole corpus, and its `train` and `valid` as the two sides.

    Shards that an earlier call wrote are kept. Each part is deleted once it has been copied, so
    the corpus is never on the disk twice.
    """
    records = staged.records
    sizes = records["end"] - records["start"]
    plan: dict[Path, NDArray[np.int64]] = {}
    if valid is not None:  # First, because it draws on every part.
        count = min(math.ceil(sizes[valid.items].sum() / SHARD_BYTES), len(valid))
        plan |= _named(folder / "valid", np.array_split(np.sort(valid.items), count))
    items = np.sort(train.items)
    by_part = np.split(items, np.flatnonzero(np.diff(records["shard"][items])) + 1)
    used_up = _named(folder / "train", by_part)
    plan |= used_up

    shard_of, offsets = np.zeros((2, len(records)), dtype=np.int64)
    with ProgressBar("Packing", len(plan)) as bar:
        for number, (shard, items) in enumerate(plan.items()):
            if not shard.exists():
                _copy_records(staged, items, shard)
            if shard in used_up:
                staged.parts[records["shard"][items[0]]].unlink(missing_ok=True)
            shard_of[items] = number
            ends = np.cumsum(sizes[items])
            offsets[items] = ends - (records["end"][items] - records["offset"][items])
            bar.update(number + 1)

    for name, side in (("", staged.corpus), ("train", train), ("valid", valid)):
        if side is not None:
            write_index(folder / name, side, list(plan), shard_of[side.items], offsets[side.items])


def _named(folder: Path, groups: list[NDArray[np.int64]]) -> dict[Path, NDArray[np.int64]]:
    return {
        folder / f"{number:05d}-of-{len(groups):05d}.tfrecord": items
        for number, items in enumerate(groups)
    }


def _copy_records(staged: Staged, items: NDArray[np.int64], shard: Path) -> None:
    # Not beside the shard: what a killed run leaves there would end up in the finished folder.
    scratch = staged.parts[0].with_name("shard.partial")
    with scratch.open("wb") as copy:
        for number, start, end in staged.records[["shard", "start", "end"]][items].tolist():
            with staged.parts[number].open("rb", buffering=0) as part:
                part.seek(start)
                if copy.write(part.read(end - start)) < end - start:
                    raise UserError(
                        f"{part.name} is truncated. Delete its folder and run the command again."
                    )
    shard.parent.mkdir(parents=True, exist_ok=True)
    scratch.rename(shard)
