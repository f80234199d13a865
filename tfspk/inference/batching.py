"""Runs a network over many utterances, in batches of similar length, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.corpus import Corpus
from tfspk.pipeline.crops import pad_together

Outputs = dict[str, NDArray[np.float32]]
# Takes padded inputs and their lengths.
Network = Callable[[NDArray[np.float32], NDArray[np.int32]], Outputs]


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
) -> Iterator[tuple[list[Piece], Outputs]]:
    """Each batch's pieces and outputs. A batch holds about `batch_length`, padding included."""
    batches = list(_group(pieces, batch_length))

    def load(batch: list[Piece]) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        return pad_together([read(piece) for piece in batch])

    with ThreadPoolExecutor(1) as reader:
        coming = [reader.submit(load, batch) for batch in batches[:1]]
        for number, batch in enumerate(batches):
            coming += [reader.submit(load, each) for each in batches[number + 1 : number + 2]]
            yield batch, network(*coming.pop(0).result())


def piece_reader(corpus: Corpus, least: int = 1) -> Callable[[Piece], NDArray[np.float32]]:
    """Reads pieces, repeating any that are shorter than `least`."""

    def read(piece: Piece) -> NDArray[np.float32]:
        values = corpus.read(*piece)
        return np.resize(values, (least, *values.shape[1:])) if len(values) < least else values

    return read


def _group(pieces: Sequence[Piece], batch_length: int) -> Iterator[list[Piece]]:
    ordered = sorted(pieces, key=lambda piece: -piece.size)
    taken = 0
    while taken < len(ordered):
        count = max(1, batch_length // ordered[taken].size)
        yield ordered[taken : taken + count]
        taken += count
