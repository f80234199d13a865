"""Where training runs: the devices that the user chose, and the workers in TF_CONFIG."""

import json
import logging
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from tfspk.base.errors import UserError, some_of
from tfspk.config import Params

log = logging.getLogger(__name__)

_JOBS = ("chief", "worker")
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
_JOIN_SECONDS, _SECONDS_TO_ANSWER = 120, 2
_GREETING, _READY = b"tfspk", b"!"

invalid_argument = partial(UserError, code="invalid_argument")


class WorkerLost(UserError):
    """Another worker has failed or never came."""

    status = 75  # EX_TEMPFAIL: the same command may well succeed.


@dataclass(frozen=True)
class Cluster:
    """This process is worker `number` of `size`. Worker 0 is the chief."""

    number: int = 0
    size: int = 1
    addresses: tuple[str, ...] = field(default=(), compare=False)

    @property
    def is_chief(self) -> bool:
        return self.number == 0

    @classmethod
    def from_environment(cls) -> "Cluster":
        """Reads and checks TF_CONFIG. Given a wrong one, TensorFlow would wait for ever."""
        try:
            config = json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise _bad_config(f"is not JSON ({error})") from error
        match config:
            case {"cluster": dict(jobs), "task": {"type": str(job), "index": int(index)}}:
                return cls._of(jobs, job, index)
            case dict() if not config.get("cluster"):
                return cls()
        raise _bad_config("needs a cluster, and a task with a type and a whole-number index")

    @classmethod
    def _of(cls, jobs: dict[str, object], own_job: str, own_index: int) -> "Cluster":
        if others := sorted(jobs.keys() - _JOBS):
            raise _bad_config(f"has the job '{others[0]}', and tfspk uses only chief and worker")
        tasks: dict[tuple[str, int], str] = {}
        for job in _JOBS:
            addresses = jobs.get(job, [])
            if not isinstance(addresses, list) or not all(map(_is_address, addresses)):
                raise _bad_config(
                    f"gives {addresses!r} for {job}, which is not a list of HOST:PORT"
                )
            tasks |= {(job, index): address for index, address in enumerate(addresses)}
        if ("chief", 1) in tasks or len(set(tasks.values())) < len(tasks):
            raise _bad_config("has two chiefs, or one address twice")
        if (own_job, own_index) not in tasks:
            raise _bad_config(f"makes this process {own_job} {own_index}, which its cluster lacks")
        return cls(list(tasks).index((own_job, own_index)), len(tasks), tuple(tasks.values()))


@dataclass(frozen=True)
class Devices:
    """`replicas` and `gpus` apply to each worker. With neither, it uses every GPU."""

    replicas: int | None = None
    gpus: Sequence[int] | None = None
    cluster: Cluster = Cluster()

    def __post_init__(self) -> None:
        if self.replicas is not None and self.replicas < 1:
            raise invalid_argument(f"`replicas` is {self.replicas}, but must be 1 or more.")
        if self.gpus is None:
            return
        if not self.gpus or min(self.gpus) < 0 or len(set(self.gpus)) < len(self.gpus):
            cause = f"`gpus` is {list(self.gpus)}."
            raise invalid_argument(cause, "Name each GPU once, from 0 up.")
        if self.replicas not in (None, len(self.gpus)):
            cause = f"`replicas` is {self.replicas}, but `gpus` names {len(self.gpus)}."
            raise invalid_argument(cause, "Give only one.")


def require_even_shares(params: Params, replicas: int) -> None:
    size, parts = params.train.batch_size, params.train.accumulate
    if size % (replicas * parts):
        evenly = f"evenly in {parts} parts each" if parts > 1 else "evenly"
        cause = f"train.batch_size is {size}, which {replicas} replicas cannot share {evenly}."
        remedy = f"Make it a multiple of {replicas * parts}."
        raise UserError(cause, remedy, code="invalid_parameter")


@contextmanager
def starting_together(cluster: Cluster) -> Iterator[None]:
    """Wraps the preparations for training, so that if one worker fails in them, all do.

    TensorFlow would wait for ever for such a worker, and ignore Ctrl-C. So the workers first
    connect to the chief's port. Connecting has a time limit, but the block has none.
    """
    if cluster.size == 1:
        yield
        return
    seconds = _join_seconds()
    number, is_chief = cluster.number, cluster.is_chief
    log.info("Worker %d waits up to %g s for all %d to start.", number, seconds, cluster.size)
    with ExitStack() as held:
        with _listening(cluster.addresses[number]) as port:
            links = _accept_all(cluster, port, seconds) if is_chief else _connect(cluster, seconds)
        for link in links:
            held.enter_context(link).settimeout(None)
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        yield
        with suppress(OSError):
            if not is_chief:
                links[0].sendall(_READY)
            if all(link.recv(1) == _READY for link in links):
                for link in links if is_chief else ():
                    link.sendall(_READY)
                return
        raise WorkerLost(
            "Another worker stopped before training began; its own output says why.",
            "Put that right, and start all the workers again.",
        )


def _accept_all(cluster: Cluster, port: socket.socket, seconds: float) -> list[socket.socket]:
    """The chief accepts a connection from each other worker, and ignores any with no greeting."""
    links: dict[int, socket.socket] = {}
    deadline = time.monotonic() + seconds
    while missing := sorted(set(range(1, cluster.size)) - links.keys()):
        left = deadline - time.monotonic()
        if left <= 0:
            for link in links.values():
                link.close()
            raise _absent([cluster.addresses[number] for number in missing], seconds)
        port.settimeout(left)
        with suppress(OSError), ExitStack() as on_failure:
            link = on_failure.enter_context(port.accept()[0])
            link.settimeout(_SECONDS_TO_ANSWER)
            greeting, _, number = link.recv(16).partition(b" ")
            if greeting == _GREETING and number.isdigit() and 0 < int(number) < cluster.size:
                link.sendall(_GREETING)
                links[int(number)] = link
                on_failure.pop_all()
    return list(links.values())


def _connect(cluster: Cluster, seconds: float) -> list[socket.socket]:
    """A worker connects to the chief. It retries, since an earlier run may still hold the port."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        with suppress(OSError), ExitStack() as on_failure:
            link = socket.create_connection(_host_and_port(cluster.addresses[0]), left)
            on_failure.enter_context(link).sendall(b"%s %d" % (_GREETING, cluster.number))
            if link.recv(len(_GREETING)) == _GREETING:
                on_failure.pop_all()
                return [link]
        time.sleep(0.2)
    raise _absent(cluster.addresses[:1], seconds)


def _listening(address: str) -> socket.socket:
    """Listens on every interface, as TensorFlow will, unless the address is the loopback."""
    host, port = _host_and_port(address)
    try:
        if host in ("localhost", "127.0.0.1"):
            return socket.create_server((host, port))
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        return socket.create_server(("", port), family=family, dualstack_ipv6=both)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        cause = f"Cannot listen at {address}, this worker's place in TF_CONFIG: {reason}."
        raise UserError(cause, "Free the port, or choose another.", code="busy") from error


def _join_seconds() -> float:
    text = os.environ.get("TFSPK_JOIN_SECONDS") or str(_JOIN_SECONDS)
    with suppress(ValueError):
        if 0 < float(text) <= 1e6:
            return float(text)
    cause = f"TFSPK_JOIN_SECONDS is '{text}', but must be above 0 and at most 1000000."
    raise invalid_argument(cause)


def _absent(addresses: Sequence[str], seconds: float) -> WorkerLost:
    return WorkerLost(
        f"No worker at {some_of(addresses)} joined within {seconds:g} s. If it has failed, its own "
        "output says why.",
        "Start all the workers again; TFSPK_JOIN_SECONDS gives them longer.",
    )


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _is_address(address: object) -> bool:
    host, _, port = address.rpartition(":") if isinstance(address, str) else ("", "", "")
    return bool(host) and port.isdecimal() and 0 < int(port) < 2**16


def _bad_config(problem: str) -> UserError:
    remedy = f"Unset it for one machine, or write it as {_EXAMPLE}"
    return invalid_argument(f"TF_CONFIG {problem}.", remedy)
