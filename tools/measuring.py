"""What the benchmarks share: a process for each measurement, and its memory (Linux only)."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")


def in_a_new_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def megabytes(peak: bool = False) -> float:
    """This process's resident memory."""
    field = "VmHWM:" if peak else "VmRSS:"
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) / 1000
