"""A run in an object store: trained in a local copy, which is uploaded after each checkpoint."""

import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.base.remote import Mirror, destination_url, list_files, store_of
from tfspk.training.run import RunFolder

log = logging.getLogger(__name__)

RENEWAL_SECONDS = 10.0
_MISSED_RENEWALS = 3


def open_run(path: str | Path) -> RunFolder:
    url = destination_url(path)
    return RunFolder(path) if url is None else RemoteRunFolder(url)


class RemoteRunFolder(RunFolder):
    def __init__(self, url: str) -> None:
        self._mirror, self._lease = Mirror(url), _Lease(url)
        super().__init__(self._mirror.path)
        self.location = url
        self._pull()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._lease.held():
            self._pull()  # The last holder may have saved since.
            self.path.mkdir(exist_ok=True)
            yield

    def publish(self) -> None:
        self._lease.require_own()
        self._mirror.push()

    def move_aside(self) -> str:
        url = self.location
        aside = next(each for n in count(1) if not list_files(each := f"{url}.old-{n}"))
        with self._lease.held(), store_of(url) as store:
            names = [name for name in list_files(url) if not name.startswith(".")]
            for name in names:  # All are copied before any is removed.
                store.makedirs(f"{aside}/{name}".rpartition("/")[0])
                store.copy(f"{url}/{name}", f"{aside}/{name}")
            for name in names:
                store.remove(f"{url}/{name}")
        self._pull()
        return aside

    def _pull(self) -> None:
        self._mirror.pull(lambda name: not name.startswith((".", f"{self.exports.name}/")))


class _Lease:
    """Stands in for a lock, which stores lack: a file that its holder keeps rewriting.

    One that stops changing is a dead trainer's. No clocks are compared.
    """

    def __init__(self, run: str) -> None:
        self._run, self._url = run, f"{run}/.lease"
        self._owner = f"{socket.gethostname()} {os.getpid()} {uuid.uuid4().hex}"

    @contextmanager
    def held(self) -> Iterator[None]:
        self._wait_until_free()
        self._write(0)
        released = threading.Event()
        renewing = threading.Thread(target=self._renew, args=[released], daemon=True)
        renewing.start()
        try:
            yield
        finally:
            released.set()
            renewing.join()
            with suppress(UserError), store_of(self._url) as store:
                self.require_own()
                store.remove(self._url)

    def require_own(self) -> None:
        if not self._read().startswith(self._owner):
            raise self._taken()

    def _wait_until_free(self) -> None:
        if not (first := self._read()):
            return
        log.info("Waiting to see whether the last trainer of %s is still alive.", self._run)
        for _ in range(2 * _MISSED_RENEWALS):
            time.sleep(RENEWAL_SECONDS / 2)
            if self._read() not in (first, ""):
                raise self._taken()

    def _renew(self, released: threading.Event) -> None:
        renewals = count(1)
        while not released.wait(RENEWAL_SECONDS):
            with suppress(UserError):  # The next checkpoint reports a lasting failure.
                self.require_own()
                self._write(next(renewals))

    def _read(self) -> str:
        with store_of(self._url) as store:
            if not store.exists(self._url):
                return ""
            with store.GFile(self._url, "rb") as file:
                return bytes(file.read()).decode(errors="replace")

    def _write(self, renewal: int) -> None:
        with store_of(self._url) as store:
            store.makedirs(self._run)
            with store.GFile(self._url, "wb") as file:
                file.write(f"{self._owner} {renewal}")

    def _taken(self) -> UserError:
        return UserError(
            f"Another process is training in {self._run}. Stop it, or use another --run."
        )
