"""The chief runs the loop and writes the run; the other workers only take the steps it orders.

So all agree on every rate, rollback and stop, and no other worker needs to see the run folder.
"""

import io
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfspk.base.errors import UserError
from tfspk.config import params_from_dict, to_dict
from tfspk.training.data import TrainingData
from tfspk.training.distributed.channel import (
    Channel,
    Kind,
    Order,
    WorkerLost,
    noticing_lost_workers,
)
from tfspk.training.distributed.cluster import Cluster
from tfspk.training.signals import Interrupted, StopRequest, stop_requests
from tfspk.training.step import Settings, TrainStep

log = logging.getLogger(__name__)

_SECONDS_FOR_A_LAST_WORD = 10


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

    def announce(self, settings: Settings, stop: StopRequest) -> None:
        """Before each step. A signal that any worker has received is noted in `stop`."""


class Followers(Team):
    def __init__(self, cluster: Cluster) -> None:
        self._channel = Channel(cluster.size)

    @contextmanager
    def led(self) -> Iterator[dict[str, Any]]:
        result: dict[str, Any] = {}
        try:
            with noticing_lost_workers():
                yield result
                self._channel.exchange(_with_json(Kind.END, {"result": result}))
        except (UserError, Interrupted) as error:
            ending = {"error": str(error), "signal": getattr(error, "number", None)}
            if not isinstance(error, WorkerLost):
                # If they are in the middle of a step, they find out when this process ends.
                with suppress(WorkerLost), noticing_lost_workers():
                    self._channel.exchange(_with_json(Kind.END, ending), _SECONDS_FOR_A_LAST_WORD)
            raise

    def introduce(self, data: TrainingData) -> None:
        facts = {"params": to_dict(data.card.params), "data": data.training_digest()}
        self._channel.exchange(_with_json(Kind.INTRODUCTION, facts))

    def share(self, variables: Sequence[keras.Variable]) -> None:
        content = io.BytesIO()
        np.savez(content, *(each.numpy() for each in variables))
        self._channel.exchange(Order(Kind.VARIABLES, content=content.getvalue()))

    def announce(self, settings: Settings, stop: StopRequest) -> None:
        heard = self._channel.exchange(Order(Kind.STEP, settings))
        stop.number = stop.number or heard.signal or None


def team_of(cluster: Cluster) -> Team:
    return Followers(cluster) if cluster.size > 1 else Team()


def follow(
    cluster: Cluster, data: TrainingData, make_step: Callable[[TrainingData], TrainStep]
) -> dict[str, Any]:
    """Obeys the chief until the run ends, and returns the chief's result."""
    channel, started = Channel(cluster.size), False
    with noticing_lost_workers(), stop_requests() as stop:
        while (order := channel.exchange(Order(signal=stop.number or 0))).kind != Kind.END:
            if order.kind == Kind.INTRODUCTION:
                step = make_step(_as_introduced(data, json.loads(order.content), cluster))
                log.info("Following the chief, which shows the progress and writes the run.")
            elif order.kind == Kind.VARIABLES:
                _assign(step.variables, order.content)
            else:
                settings = Settings(int(order.values[0]), *order.values[1:])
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
            "the same command, and the same files at --data."
        )
    params = params_from_dict(facts["params"], "the chief's parameters")
    return replace(data, card=replace(data.card, params=params))


def _assign(variables: Sequence[keras.Variable], content: bytes) -> None:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        for variable, name in zip(variables, arrays.files, strict=True):
            variable.assign(tf.constant(arrays[name]))


def _with_json(kind: Kind, content: dict[str, Any]) -> Order:
    return Order(kind, content=json.dumps(content).encode())
