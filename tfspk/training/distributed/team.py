"""The chief runs the loop and writes the run; the other workers only take the steps it orders.

So all agree on every rate, rollback and stop, and no other worker needs to see the run folder.
The orders travel over TensorFlow's own collective operations.
"""

import io
import json
import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from types import FrameType
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.system import leave_abruptly
from tfspk.config import params_from_dict, to_dict
from tfspk.training.data import TrainingData
from tfspk.training.distributed.cluster import Cluster, WorkerLost
from tfspk.training.step import StepSettings, TrainStep

log = logging.getLogger(__name__)

_SECONDS_FOR_A_LAST_WORD = 10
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


class Interrupted(KeyboardInterrupt):
    """Training was stopped by the signal `number`, and its checkpoint is written."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@dataclass
class StopRequest:
    number: int | None = None


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Turns Ctrl-C and SIGTERM into a request to stop once the step in hand is saved.

    A second Ctrl-C stops at once. Off the main thread, Python delivers no signals.
    """
    request = StopRequest()

    def note(number: int, frame: FrameType | None) -> None:
        if request.number == number == signal.SIGINT:
            raise KeyboardInterrupt
        request.number = number

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    earlier = {number: signal.signal(number, note) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class OrderKind(IntEnum):
    NONE, INTRODUCTION, VARIABLES, STEP, END = range(5)


class Order(NamedTuple):
    """`signal` goes the other way: the highest that any worker has received, or 0."""

    kind: OrderKind = OrderKind.NONE
    values: Sequence[float] = ()
    content: bytes = b""
    signal: int = 0


class Broadcast:
    """Every worker calls `exchange` in step: the chief with an order, the others with none."""

    def __init__(self, workers: int) -> None:
        self._workers = workers

    def exchange(self, own: Order, patience: float = 0) -> Order:
        """`patience` is in seconds; 0 waits as long as the other workers are alive."""
        # The others give zeros, so a maximum and a sum both deliver what the chief gave.
        header = np.zeros(3 + _VALUES)
        header[: 3 + len(own.values)] = own.kind, len(own.content), own.signal, *own.values
        kind, size, heard, *values = self._reduce(header, "Max", 0, patience).tolist()
        pieces = []
        for start in range(0, int(size), _PIECE_BYTES):
            piece = own.content[start : start + _PIECE_BYTES].ljust(_PIECE_BYTES, b"\0")
            total = self._reduce(np.frombuffer(piece, np.int64), "Add", 1, patience)
            pieces.append(total.tobytes())
        return Order(OrderKind(int(kind)), values, b"".join(pieces)[: int(size)], int(heard))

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


class Team:
    """The workers as the loop sees them. This one is a team of one, with nobody to tell."""

    @contextmanager
    def led(self) -> Iterator[dict[str, Any]]:
        """Yields a result to fill in, which the others receive when the block ends."""
        yield {}

    def introduce(self, data: TrainingData) -> None:
        pass

    def share(self, variables: Sequence[keras.Variable]) -> None:
        """After the chief has loaded them from somewhere."""

    def announce(self, settings: StepSettings, stop: StopRequest) -> None:
        """Before each step. A signal that any worker has received is noted in `stop`."""


class Followers(Team):
    def __init__(self, cluster: Cluster) -> None:
        self._channel = Broadcast(cluster.size)

    @contextmanager
    def led(self) -> Iterator[dict[str, Any]]:
        result: dict[str, Any] = {}
        try:
            with noticing_lost_workers():
                yield result
                self._channel.exchange(_with_json(OrderKind.END, {"result": result}))
        except (UserError, Interrupted) as error:
            ending = {"error": str(error), "signal": getattr(error, "number", None)}
            if not isinstance(error, WorkerLost):
                # If they are in the middle of a step, they find out when this process ends.
                with suppress(WorkerLost), noticing_lost_workers():
                    self._channel.exchange(
                        _with_json(OrderKind.END, ending), _SECONDS_FOR_A_LAST_WORD
                    )
            raise

    def introduce(self, data: TrainingData) -> None:
        facts = {"params": to_dict(data.card.params), "data": data.training_digest()}
        self._channel.exchange(_with_json(OrderKind.INTRODUCTION, facts))

    def share(self, variables: Sequence[keras.Variable]) -> None:
        content = io.BytesIO()
        np.savez(content, *(each.numpy() for each in variables))
        self._channel.exchange(Order(OrderKind.VARIABLES, content=content.getvalue()))

    def announce(self, settings: StepSettings, stop: StopRequest) -> None:
        heard = self._channel.exchange(Order(OrderKind.STEP, settings))
        stop.number = stop.number or heard.signal or None


def team_of(cluster: Cluster) -> Team:
    return Followers(cluster) if cluster.size > 1 else Team()


def follow(
    cluster: Cluster, data: TrainingData, make_step: Callable[[TrainingData], TrainStep]
) -> dict[str, Any]:
    """Obeys the chief until the run ends, and returns the chief's result."""
    channel, started = Broadcast(cluster.size), False
    with noticing_lost_workers(), stop_requests() as stop:
        while (order := channel.exchange(Order(signal=stop.number or 0))).kind != OrderKind.END:
            if order.kind == OrderKind.INTRODUCTION:
                step = make_step(_as_introduced(data, json.loads(order.content), cluster))
                log.info("Following the chief, which shows the progress and writes the run.")
            elif order.kind == OrderKind.VARIABLES:
                _assign(step.variables, order.content)
            else:
                settings = StepSettings(int(order.values[0]), *order.values[1:])
                if not started:
                    step.start_at(settings.step)
                    started = True
                step(settings)
    ending = json.loads(order.content)
    if ending.get("signal"):
        raise Interrupted(ending["signal"])
    if "error" in ending:
        raise UserError(f"The chief has stopped: {ending['error']}")
    return dict(ending["result"])


def _as_introduced(data: TrainingData, facts: dict[str, Any], cluster: Cluster) -> TrainingData:
    if facts["data"] != data.training_digest():
        raise UserError(
            f"Worker {cluster.number} has other training data than the chief. Give every worker "
            "the same command, and the same files in `data`."
        )
    params = params_from_dict(facts["params"], "the chief's parameters")
    return replace(data, card=replace(data.card, params=params))


def _assign(variables: Sequence[keras.Variable], content: bytes) -> None:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        for variable, name in zip(variables, arrays.files, strict=True):
            variable.assign(tf.constant(arrays[name]))


def _with_json(kind: OrderKind, content: dict[str, Any]) -> Order:
    return Order(kind, content=json.dumps(content).encode())
