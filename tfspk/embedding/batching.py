"""Runs a network over many utterances, in batches of similar length, in bounded memory."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from threading import Lock
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tfspk.config import Params
from tfspk.corpus import Audio, Corpus

Outputs = dict[str, NDArray[np.float32]]

_AT_ONCE = 2  # One batch fills the gaps that decoding and small operations leave in the other.


class Network(Protocol):
    """Safe to call from threads."""

    def __call__(
        self, inputs: NDArray[np.float32], lengths: NDArray[np.int32], **extra: NDArray
    ) -> Outputs:
        """Takes a padded batch, and any other inputs by name. Each array is `[batch, ...]`."""


class Piece(NamedTuple):
    """Part of an utterance, in samples or frames."""

    row: int
    start: int
    size: int


def size_of(frames: int, corpus: Corpus, params: Params) -> int:
    """A length in frames, in the corpus's own unit: samples of audio, or frames of features."""
    return params.frontend.samples_for(frames) if isinstance(corpus.content, Audio) else frames


def pad_together(crops: list[NDArray[np.float32]]) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    lengths = np.array([len(crop) for crop in crops], np.int32)
    padded = np.zeros((len(crops), lengths.max(), *crops[0].shape[1:]), np.float32)
    for target, crop in zip(padded, crops, strict=True):
        target[: len(crop)] = crop
    return padded, lengths


def frames_per_batch(params: Params, on_gpu: bool = False) -> int:
    """Small batches stay in a CPU's cache. A GPU, or a loop over frames, needs large ones."""
    if on_gpu:
        return 12_000
    return 8_000 if params.encoder.recurrent else 1_500


def chunks(row: int, length: int, size: int, hop: int | None = None) -> list[Piece]:
    """Pieces of `size`, half-overlapping by default, the last one shorter."""
    hop = hop or max(1, size // 2)
    starts = range(0, max(0, length - size) + hop, hop)
    return [Piece(row, start, min(size, length - start)) for start in starts]


def run_in_batches(
    network: Network,
    read: Callable[[Piece], NDArray[np.float32]],
    pieces: Sequence[Piece],
    batch_length: int,
    extra: Mapping[str, NDArray] | None = None,
    few_shapes: bool = False,
) -> Iterator[tuple[list[Piece], Outputs]]:
    """Each batch's pieces and outputs, in order. Two batches are read and run at a time.

    Args:
        batch_length: About how many samples or frames a batch holds, padding included.
        extra: The network's other inputs, indexed by the pieces' rows.
        few_shapes: Pad the batches to a few shapes, since cuDNN tunes itself anew for each.
    """
    oversized = Lock()  # Such pieces take turns, since they set the peak of memory.

    def run(batch: list[Piece]) -> tuple[list[Piece], Outputs]:
        inputs, lengths = pad_together([read(piece) for piece in batch])
        rows = np.array([piece.row for piece in batch])
        if few_shapes:
            length = _rounded_up(inputs.shape[1])
            count = min(2 ** math.ceil(math.log2(len(batch))), batch_length // length)
            repeated = np.arange(max(count, len(batch))) % len(batch)
            spare = [(0, 0), (0, length - inputs.shape[1]), (0, 0)][: inputs.ndim]
            inputs, lengths, rows = (
                np.pad(inputs[repeated], spare),
                lengths[repeated],
                rows[repeated],
            )
        others = {name: values[rows] for name, values in (extra or {}).items()}
        with oversized if batch[0].size > batch_length else nullcontext():
            outputs = network(inputs, lengths, **others)
        return batch, {name: values[: len(batch)] for name, values in outputs.items()}

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        running: deque[Future[tuple[list[Piece], Outputs]]] = deque()
        for batch in _group(pieces, batch_length, few_shapes):
            running.append(pool.submit(run, batch))
            if len(running) > _AT_ONCE:
                yield running.popleft().result()
        yield from (each.result() for each in running)


def _rounded_up(length: int) -> int:
    """To one of four lengths an octave."""
    step = 2 ** max(0, int(length).bit_length() - 3)
    return -(-length // step) * step


def _group(pieces: Sequence[Piece], batch_length: int, few_shapes: bool) -> Iterator[list[Piece]]:
    ordered = sorted(pieces, key=lambda piece: -piece.size)
    taken = 0
    while taken < len(ordered):
        size = ordered[taken].size
        count = max(1, batch_length // (_rounded_up(size) if few_shapes else size))
        yield ordered[taken : taken + count]
        taken += count
