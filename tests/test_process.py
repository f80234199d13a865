"""Settings of the whole process belong to the commands, and yield to the user's own."""

import ctypes
import gc
import os
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tfspk.cli import process


@pytest.fixture
def allocator_calls(monkeypatch):
    calls = []
    libc = SimpleNamespace(mallopt=lambda *pair: calls.append(pair))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: libc)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr(os, "environ", {})
    return calls


@pytest.mark.parametrize("variable", [None, "MALLOC_ARENA_MAX", "GLIBC_TUNABLES"])
def test_the_allocator_is_left_alone_if_the_user_has_set_it(allocator_calls, variable):
    os.environ.update({variable: "2"} if variable else {})
    process._keep_freed_memory()
    assert len(allocator_calls) == (0 if variable else 3)


def test_the_collector_is_left_alone_if_the_user_has_set_it():
    earlier = gc.get_threshold()
    try:
        for given, expected in [(700, 100_000), (123, 123)]:
            gc.set_threshold(given)
            process._collect_garbage_less_often()
            assert gc.get_threshold()[0] == expected
    finally:
        gc.set_threshold(*earlier)


def test_importing_tfspk_and_its_commands_sets_only_telemetry_and_threads():
    script = """
import gc, os, sys
environment, threshold = dict(os.environ), gc.get_threshold()
import tfspk, tfspk.cli.train
changed = [name for name, _ in os.environ.items() ^ environment.items()]
assert all(name.endswith(("TELEMETRY", "THREADS")) or "KMP_" in name for name in changed), changed
assert gc.get_threshold() == threshold and "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
