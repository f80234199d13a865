"""Random access to archives from several threads, with a bounded number of them open."""

import os
import stat
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol

from tfspk.corpus.locations import Command, Location, output_of
from tfspk.corpus.rejects import BadUtterance

# Several corpora can be open at once, and a process may get as few as 256 descriptors.
MAX_OPEN_FILES = 96


class Archive(Protocol):
    """`size` bytes that can be read at any offset."""

    name: str
    size: int

    def read(self, offset: int, count: int) -> bytes:
        """`count` bytes, or fewer at the end."""


class _File:
    """Closes when the last reference goes, so that eviction cannot cut off another thread."""

    _descriptor = -1

    def __init__(self, path: str) -> None:
        self.name = path
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise BadUtterance(path, "unreadable", str(error.strerror)) from error
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise BadUtterance(path, "unreadable", "it is not a regular file")
        self.size = status.st_size

    def read(self, offset: int, count: int) -> bytes:
        try:
            return os.pread(self._descriptor, count, offset)
        except OSError as error:
            raise BadUtterance(self.name, "unreadable", str(error.strerror)) from error

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self._descriptor >= 0:
            close(self._descriptor)


class _Output:
    """A command's output. It is fetched for each read, so an open archive holds no data."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self.name, self.size = str(command), len(output_of(command))

    def read(self, offset: int, count: int) -> bytes:
        return output_of(self._command)[offset : offset + count]


def open_archive(location: Location) -> Archive:
    return _Output(location) if isinstance(location, Command) else _File(str(location))


def archive_cache() -> Callable[[Location], Archive]:
    """An `open_archive` that keeps the most recently used archives open."""
    return lru_cache(maxsize=MAX_OPEN_FILES)(open_archive)
