"""Read and augment training data on other machines, for tfspk-train --data-service.

TensorFlow's service is unauthenticated and listens on every interface. Keep it on a private
network.

examples:
  tfspk-data-service dispatcher --port 5050
  tfspk-data-service worker --dispatcher head:5050
  tfspk-train --params ecapa --data /shared/prepared/train --data-service head:5050
"""

import importlib.util
import logging
import socket
import threading
from argparse import ArgumentParser, Namespace

from tfspk.base.errors import UserError
from tfspk.cli.command import command
from tfspk.framework import load_extra, start_tensorflow

log = logging.getLogger(__name__)

_DISPATCHER_PORT = 5050


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("role", choices=["dispatcher", "worker"])
    parser.add_argument(
        "--port", type=int, help=f"the port to use (default: {_DISPATCHER_PORT}; any for a worker)"
    )
    parser.add_argument("--dispatcher", metavar="HOST:PORT", help="the dispatcher of a worker")
    parser.add_argument(
        "--host", help="the name under which trainers reach this worker (default: its host name)"
    )


def run(flags: Namespace) -> None:
    if flags.role == "worker" and not flags.dispatcher:
        raise UserError("A worker needs --dispatcher HOST:PORT.", code="invalid_argument")
    if flags.role == "dispatcher" and (flags.dispatcher or flags.host):
        raise UserError("--dispatcher and --host are for a worker.", code="invalid_argument")
    start_tensorflow()

    from tfspk.pipeline import service

    if flags.role == "dispatcher":
        server = service.start_dispatcher(_DISPATCHER_PORT if flags.port is None else flags.port)
        where = f"on port {server.target.rpartition(':')[2]}"
    else:
        if importlib.util.find_spec("tensorflow_io"):
            load_extra("This worker")
        host = flags.host or socket.gethostname()
        server = service.start_worker(flags.dispatcher, host, flags.port or 0)
        where = f"for {flags.dispatcher}"
    log.info("The %s is running %s. %s", flags.role, where, service.WARNING)
    threading.Event().wait()  # The server's own `join` ignores Ctrl-C.


main = command("data-service", __doc__, add_flags, run)
