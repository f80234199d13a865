"""The tf.data service, which moves reading and augmentation to other machines."""

import logging
import socket
from typing import Any

import tensorflow as tf

from tfspk.base.errors import UserError

log = logging.getLogger(__name__)

WARNING = (
    "TensorFlow's data service is unauthenticated and listens on every interface: whoever reaches "
    "its ports can run code and read files as this user. Keep it on a private network."
)
_SECONDS_TO_CONNECT = 10
_MILLISECONDS_UNTIL_A_WORKER_IS_LOST = 60_000

service = tf.data.experimental.service


def start_dispatcher(port: int) -> Any:
    """Returns TensorFlow's server, which runs for as long as it is referenced."""
    config = service.DispatcherConfig(port, worker_timeout_ms=_MILLISECONDS_UNTIL_A_WORKER_IS_LOST)
    _require_free(port)
    return service.DispatchServer(config)


def start_worker(dispatcher: str, host: str, port: int) -> Any:
    """`host` is the name under which trainers reach this machine."""
    address = require_reachable(dispatcher, "dispatcher")
    _require_free(port)
    return service.WorkerServer(service.WorkerConfig(address, f"{host}:%port%", port))


def served(dataset: tf.data.Dataset, address: str) -> tf.data.Dataset:
    """The same batches, made by the service's workers. Each takes whole shards as it is ready."""
    log.info("Taking batches from the data service at %s, once it has a worker.", address)
    return dataset.apply(service.distribute(service.ShardingPolicy.DYNAMIC, f"grpc://{address}"))


def require_reachable(address: str, argument: str) -> str:
    """Returns HOST:PORT. TensorFlow itself would wait for an hour and say nothing."""
    plain = address.removeprefix("grpc://")
    host, _, port = plain.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        cause = f"`{argument}` is '{address}', but must be the dispatcher's HOST:PORT."
        raise UserError(cause, code="invalid_argument")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    except (OSError, UnicodeError) as error:
        cause = f"No dispatcher answers at {plain} ({error})."
        remedy = f"Start one there first: tfspk-data-service dispatcher --port {port}"
        raise UserError(cause, remedy, code="not_found") from error
    return plain


def _require_free(port: int) -> None:
    try:
        socket.create_server(("", port)).close()
    except (OSError, OverflowError) as error:
        cause = f"Cannot listen on port {port}: {error}."
        raise UserError(cause, "Choose another `port`.", code="busy") from error
