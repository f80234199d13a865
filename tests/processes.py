"""Real tfspk processes, for the tests of faults and of several machines."""

import os
import socket
import subprocess
import sys
import time

PATIENCE = 600


class Process:
    """`python -m tfspk ...`, with its output in a file."""

    def __init__(self, log, words, environment=None, **options):
        self._log = log
        with log.open("wb") as file:
            self.popen = subprocess.Popen(
                [sys.executable, "-m", "tfspk", *map(str, words)],
                stdout=file,
                stderr=file,
                env=os.environ | (environment or {}),
                **options,
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE
        while text not in self.output:
            alive = self.popen.poll() is None and time.monotonic() < deadline
            assert alive or text in self.output, self.output
            time.sleep(0.02)
        return self

    def ends_with(self, status):
        """The output, which must hold no traceback."""
        assert self.popen.wait(PATIENCE) == status, self.output
        assert "Traceback" not in self.output
        return self.output

    def kill(self):
        self.popen.kill()
        self.popen.wait()


def free_addresses(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in listeners]
    for each in listeners:
        each.close()
    return addresses
