"""Where training runs: the devices that the user chose, and the workers in TF_CONFIG."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

from tfspk.base.errors import UserError

_JOBS = ("chief", "worker")
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Cluster:
    """This process is worker `number` of `size`. Worker 0 is the chief."""

    number: int = 0
    size: int = 1

    @property
    def is_chief(self) -> bool:
        return self.number == 0

    @classmethod
    def from_environment(cls) -> "Cluster":
        """Checked here, because TensorFlow meets a wrong TF_CONFIG by waiting for ever."""
        try:
            config = json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise _wrong(f"is not JSON ({error})") from error
        match config:
            case {"cluster": dict(jobs), "task": {"type": str(job), "index": int(index)}}:
                return cls._of(jobs, job, index)
            case dict() if not config.get("cluster"):
                return cls()
        raise _wrong("needs a cluster, and a task with a type and a whole-number index")

    @classmethod
    def _of(cls, jobs: dict[str, object], own_job: str, own_index: int) -> "Cluster":
        if others := sorted(jobs.keys() - _JOBS):
            raise _wrong(f"has the job '{others[0]}', and tfspk uses only chief and worker")
        tasks: dict[tuple[str, int], str] = {}
        for job in _JOBS:
            addresses = jobs.get(job, [])
            if not isinstance(addresses, list) or not all(map(_is_address, addresses)):
                raise _wrong(f"gives {addresses!r} for {job}, which is not a list of HOST:PORT")
            tasks |= {(job, index): address for index, address in enumerate(addresses)}
        if ("chief", 1) in tasks or len(set(tasks.values())) < len(tasks):
            raise _wrong("has two chiefs, or one address twice")
        if (own_job, own_index) not in tasks:
            raise _wrong(f"makes this process {own_job} {own_index}, which its cluster lacks")
        return cls(list(tasks).index((own_job, own_index)), len(tasks))


@dataclass(frozen=True)
class Devices:
    """`replicas` and `gpus` apply to each worker. With neither, it uses every GPU."""

    replicas: int | None = None
    gpus: Sequence[int] | None = None
    cluster: Cluster = Cluster()

    def __post_init__(self) -> None:
        if self.replicas is not None and self.replicas < 1:
            raise UserError(f"--replicas is {self.replicas}, but must be 1 or more.")
        if self.gpus is None:
            return
        if not self.gpus or min(self.gpus) < 0 or len(set(self.gpus)) < len(self.gpus):
            raise UserError(f"--gpus is {list(self.gpus)}. Name each GPU once, as in --gpus 0,1.")
        if self.replicas not in (None, len(self.gpus)):
            raise UserError(
                f"--replicas is {self.replicas}, but --gpus names {len(self.gpus)}. Give only one."
            )


def _is_address(address: object) -> bool:
    host, _, port = address.rpartition(":") if isinstance(address, str) else ("", "", "")
    return bool(host) and port.isdecimal() and 0 < int(port) < 2**16


def _wrong(problem: str) -> UserError:
    return UserError(f"TF_CONFIG {problem}. Unset it for one machine, or write it as {_EXAMPLE}")
