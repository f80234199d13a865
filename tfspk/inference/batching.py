"""Runs a network over many utterances, in batches of similar length, in bounded memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tfspk.pipeline.crops import pad_together

Outputs = dict[str, NDArray[np.float32]]


class Network(Protocol):
    def __call__(
        self, inputs: NDArray[np.float32], lengths: NDArray[np.int32], **extra: NDArray
    ) -> Outputs:
        """Takes a padded batch, and any other inputs by name. Each array is `[batch, ...]`."""


class Piece(NamedTuple):
    """Part of an utterance, in samples or frames."""

    row: int
    start: int
    size: int


def chunks(row: int, length: int, size: int) -> list[Piece]:
    """Half-overlapping pieces of `size`, the last one shorter; a short utterance stays whole."""
    hop = max(1, size // 2)
    starts = range(0, max(0, length - size) + hop, hop)
    return [Piece(row, start, min(size, length - start)) for start in starts]


def run_in_batches(
    network: Network,
    read: Callable[[Piece], NDArray[np.float32]],
    pieces: Sequence[Piece],
    batch_length: int,
    extra: Mapping[str, NDArray] | None = None,
) -> Iterator[tuple[list[Piece], Outputs]]:
    """Each batch's pieces and outputs. The next batch is read while this one runs.

    Args:
        batch_length: About how many samples or frames a batch holds, padding included.
        extra: The network's other inputs, indexed by the pieces' rows.
    """
    batches = list(_group(pieces, batch_length))

    def load(batch: list[Piece]) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        return pad_together([read(piece) for piece in batch])

    with ThreadPoolExecutor(1) as reader:
        coming = [reader.submit(load, batch) for batch in batches[:1]]
        for number, batch in enumerate(batches):
            coming += [reader.submit(load, each) for each in batches[number + 1 : number + 2]]
            rows = [piece.row for piece in batch]
            others = {name: values[rows] for name, values in (extra or {}).items()}
            yield batch, network(*coming.pop(0).result(), **others)


def _group(pieces: Sequence[Piece], batch_length: int) -> Iterator[list[Piece]]:
    ordered = sorted(pieces, key=lambda piece: -piece.size)
    taken = 0
    while taken < len(ordered):
        count = max(1, batch_length // ordered[taken].size)
        yield ordered[taken : taken + count]
        taken += count
