"""The chief's orders to the other workers, over TensorFlow's own collective operations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.system import leave_abruptly

_GROUP = 2**30  # Far above the keys that a strategy hands out.
_VALUES = 5
# A collective keeps its first shape, so content of any size goes in pieces of one size.
_PIECE_BYTES = 2**20
_BROKEN_LINK = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
)


class WorkerLost(UserError):
    status = 75  # EX_TEMPFAIL: the same command may well succeed.


class Kind(IntEnum):
    NONE, INTRODUCTION, VARIABLES, STEP, END = range(5)


class Order(NamedTuple):
    """`signal` goes the other way: the highest that any worker has received, or 0."""

    kind: Kind = Kind.NONE
    values: Sequence[float] = ()
    content: bytes = b""
    signal: int = 0


class Channel:
    """Every worker calls `exchange` in step: the chief with an order, the others with none."""

    def __init__(self, workers: int) -> None:
        self._workers = workers

    def exchange(self, own: Order, patience: float = 0) -> Order:
        """`patience` is in seconds; 0 waits as long as the other workers are alive."""
        # The others give zeros, so a maximum and a sum both deliver what the chief gave.
        header = np.zeros(3 + _VALUES)
        header[: 3 + len(own.values)] = own.kind, len(own.content), own.signal, *own.values
        kind, size, signal, *values = self._reduce(header, "Max", 0, patience).tolist()
        pieces = []
        for start in range(0, int(size), _PIECE_BYTES):
            piece = own.content[start : start + _PIECE_BYTES].ljust(_PIECE_BYTES, b"\0")
            total = self._reduce(np.frombuffer(piece, np.int64), "Add", 1, patience)
            pieces.append(total.tobytes())
        return Order(Kind(int(kind)), values, b"".join(pieces)[: int(size)], int(signal))

    def _reduce(self, values: NDArray, merge: str, instance: int, patience: float) -> NDArray:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=values,
                group_size=self._workers,
                group_key=_GROUP,
                instance_key=_GROUP + instance,
                ordering_token=[],
                merge_op=merge,
                final_op="Id",
                communication_hint="ring",
                timeout_seconds=patience,
            ).numpy()


@contextmanager
def noticing_lost_workers() -> Iterator[None]:
    try:
        yield
    except _BROKEN_LINK as error:
        leave_abruptly()  # TensorFlow would wait at exit for the worker that is gone.
        raise WorkerLost(
            "Another worker has died or cannot be reached; its own output says why. The run is "
            "whole up to its last checkpoint. Start all the workers again to resume."
        ) from error
