"""The slow pass of preparing: decodes and checks every utterance, and stores it in parts.

A part is a temporary TFRecord file, and a restart keeps the finished ones. The split depends on
which utterances pass, so the final files are copied from the parts afterwards.
"""

import hashlib
import itertools
import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.silence import is_silent
from tfspk.audio.waveform import Audio, Features
from tfspk.base.errors import Unusable, UnusableAudio
from tfspk.base.files import require_space, size_text, write_text
from tfspk.base.terminal import ProgressBar
from tfspk.corpus.prepared import PCM_SCALE, UNFINISHED, ShardReader, bytes_per_step, payload_key
from tfspk.corpus.rejects import Rejected
from tfspk.corpus.table import Corpus
from tfspk.corpus.tfrecord import CHECKSUM_BYTES, utterance_record

log = logging.getLogger(__name__)

PARTS = Path(UNFINISHED, "parts")
SHARD_BYTES = 128_000_000
# Even a small corpus gets several shards, for a streaming reader to interleave.
_FEWEST_SHARDS, _FEWEST_ROWS_A_SHARD = 16, 16
_RECORD_OVERHEAD_BYTES = 100
# Lossy decoders and resampling overshoot full scale a little, and that is clipped. Anything
# louder was saved on another scale, which clipping would turn into a square wave.
LOUDEST_CLIPPED_PEAK = 2.0
_RECORD_COLUMNS = np.dtype(
    [
        ("row", "i8"),  # The row in the source corpus.
        ("shard", "i4"),  # The part that holds it.
        ("start", "i8"),  # The record's first byte.
        ("offset", "i8"),  # The payload's first byte.
        ("end", "i8"),
        ("length", "i8"),
        ("peak", "f8"),
        ("digest", "S32"),
    ]
)


@dataclass(frozen=True)
class Extractor:
    """Computes the features to store in place of audio."""

    content: Features
    frames_in: Callable[[int], int]
    compute: Callable[[NDArray[np.float32]], NDArray[np.float32]]  # [samples] -> [frames, width]


class CheckedUtterance(NamedTuple):
    values: NDArray[np.int16] | NDArray[np.float32]  # [samples] or [frames, width], little-endian.
    peak: float = 0.0  # The audio's peak level before it was fitted into 16 bits.


class Fault(NamedTuple):
    reason: Unusable
    detail: str


@dataclass(frozen=True)
class Staged:
    """The outcome of the pass."""

    corpus: Corpus  # The utterances that passed, read from `parts`. Its items index `records`.
    parts: list[Path]
    records: NDArray[np.void]  # Where each lies, in the order of the parts, which is shuffled.
    rejected: list[Rejected]


def stage(
    corpus: Corpus, order: NDArray[np.intp], out: Path, extractor: Extractor | None, jobs: int
) -> Staged:
    """Writes the parts that the output folder does not hold yet, taking the rows in `order`."""
    content = extractor.content if extractor else corpus.content
    sizes = _estimated_sizes(corpus, extractor)
    count = max(
        math.ceil(sizes.sum() / SHARD_BYTES),
        min(_FEWEST_SHARDS, math.ceil(len(corpus) / _FEWEST_ROWS_A_SHARD)),
    )
    parts = [out / PARTS / f"part-{n:05d}.tfrecord" for n in range(min(count, len(corpus)))]
    waiting = _waiting(parts, order)
    log.info("%s utterances will take about %s.", f"{len(corpus):,}", size_text(sizes.sum()))
    if len(waiting) < len(parts):
        log.info("Resuming: %d of %d parts are done.", len(parts) - len(waiting), len(parts))
    needed = sum(int(sizes[rows].sum()) for rows in waiting.values())
    require_space(out, needed, f"Preparing {corpus.name}")

    counter = itertools.count(len(corpus) - sum(map(len, waiting.values())) + 1)
    with ThreadPoolExecutor(jobs) as pool, ProgressBar("Checking", len(corpus)) as bar:

        def checked(rows: list[int]) -> Iterator[tuple[int, CheckedUtterance | Fault]]:
            check = partial(check_utterance, corpus, extractor=extractor)
            for row, outcome in zip(rows, pool.map(check, rows), strict=True):
                done = next(counter)
                bar.update(done, f"{done:,} utterances")
                yield row, outcome

        try:
            for part, rows in waiting.items():
                _write_part(part, corpus, content, checked(rows.tolist()))
        finally:
            pool.shutdown(cancel_futures=True)
    return _gather(corpus, content, parts)


def check_utterance(
    corpus: Corpus, row: int, extractor: Extractor | None
) -> CheckedUtterance | Fault:
    try:
        values = corpus.read(row)
    except UnusableAudio as error:
        return Fault(error.reason, error.detail)
    if broken := np.count_nonzero(~np.isfinite(values)):
        return Fault("not finite", f"{broken:,} of {values.size:,} values are NaN or infinite")
    if not isinstance(corpus.content, Audio):
        if len(values) > 1 and not np.ptp(values, axis=0).any():
            return Fault("silent", f"all {len(values):,} frames are the same")
        return CheckedUtterance(values.astype("<f4"))

    lowest, highest = float(values.min()), float(values.max())
    if is_silent(values, corpus.content.sample_rate):
        return Fault("silent", f"every sample lies between {lowest:.2g} and {highest:.2g}")
    if extractor is None:
        return _as_pcm(values, max(-lowest, highest))
    if extractor.frames_in(len(values)) < 1:
        return Fault("empty", f"{len(values):,} samples are too few for one frame")
    features = extractor.compute(values)
    if not np.isfinite(features).all():
        return Fault("not finite", "the front end gave NaN or infinite values")
    return CheckedUtterance(features.astype("<f4"))


def _as_pcm(waveform: NDArray[np.float32], peak: float) -> CheckedUtterance:
    scale = PCM_SCALE / peak if peak > LOUDEST_CLIPPED_PEAK else PCM_SCALE
    steps = np.rint(waveform * np.float32(scale))
    return CheckedUtterance(steps.clip(-PCM_SCALE, PCM_SCALE - 1, out=steps).astype("<i2"), peak)


def _estimated_sizes(corpus: Corpus, extractor: Extractor | None) -> NDArray[np.int64]:
    """The bytes that each row's record will take."""
    content, lengths = corpus.content, corpus.lengths
    if extractor:
        content = extractor.content
        lengths = np.array([extractor.frames_in(length) for length in lengths.tolist()])
    names = np.array([len(name) for name in corpus.ids], dtype=np.int64)
    return lengths * bytes_per_step(content) + names + _RECORD_OVERHEAD_BYTES


def _receipt(part: Path) -> Path:
    """The file that records a finished part's contents. It outlives the part."""
    return part.with_suffix(".json")


def _waiting(parts: list[Path], order: NDArray[np.intp]) -> dict[Path, NDArray[np.intp]]:
    """The rows for each unwritten part: those in no receipt, since `order` may have changed."""
    unwritten, done = [], []
    for part in parts:
        if _receipt(part).exists():
            receipt = json.loads(_receipt(part).read_bytes())
            done += [row for row, *_ in receipt["kept"] + receipt["faults"]]
        else:
            unwritten.append(part)
    left = order[~np.isin(order, done)]
    return dict(zip(unwritten, np.array_split(left, len(unwritten) or 1), strict=False))


def _write_part(
    part: Path,
    corpus: Corpus,
    content: Audio | Features,
    outcomes: Iterable[tuple[int, CheckedUtterance | Fault]],
) -> None:
    kept, faults = [], []
    with part.open("wb") as file:
        for row, outcome in outcomes:
            if isinstance(outcome, Fault):
                faults.append((row, outcome.reason, outcome.detail))
                continue
            shape, payload, start = outcome.values.shape, outcome.values.tobytes(), file.tell()
            names = corpus.ids[row], corpus.label_names[corpus.labels[row]]
            end = start + file.write(utterance_record(*names, shape, payload_key(content), payload))
            offset = end - CHECKSUM_BYTES - len(payload)
            digest = hashlib.sha256(payload).hexdigest()[:32]
            kept.append((row, start, offset, end, shape[0], outcome.peak, digest))
    write_text(_receipt(part), json.dumps({"kept": kept, "faults": faults}))


def _gather(source: Corpus, content: Audio | Features, parts: list[Path]) -> Staged:
    """Joins the receipts of the finished parts."""
    tables, rejected = [], []
    for number, part in enumerate(parts):
        receipt = json.loads(_receipt(part).read_bytes())
        kept = [(row, number, *place) for row, *place in receipt["kept"]]
        tables.append(np.array(kept, dtype=_RECORD_COLUMNS))
        for row, reason, detail in receipt["faults"]:
            rejected.append(Rejected(source.ids[row], source.origin(row).path, reason, detail))
    records = np.concatenate(tables)
    items = np.argsort(records["row"])
    corpus = replace(
        source.select(records["row"][items]),
        content=content,
        lengths=records["length"][items],
        items=items,
        reader=ShardReader(parts, records, content),
    )
    return Staged(corpus, parts, records, rejected)
