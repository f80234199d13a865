"""What the benchmarks share: a process for each measurement, and its memory (Linux only)."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")


class Ended(NamedTuple):
    output: str
    megabytes: float  # At the peak, which starts from the size of the process that ran it.
    processor_seconds: float


def run(
    command: Sequence[Any], variables: Mapping[str, str] | None = None, status: int = 0
) -> Ended:
    """Exits with the command's errors unless it ends with `status`."""
    words, environment = [str(each) for each in command], {**os.environ, **(variables or {})}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(words, stdout=output, stderr=errors, env=environment)
        _, ending, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(ending)
        output.seek(0)
        errors.seek(0)
        if process.returncode != status:
            sys.exit(f"{' '.join(words)} failed:\n{errors.read()}")
        return Ended(output.read(), usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)


def in_a_new_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def megabytes(peak: bool = False) -> float:
    """This process's resident memory."""
    field = "VmHWM:" if peak else "VmRSS:"
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) / 1000
