"""The run folder's layout, its lock and its history. No TensorFlow."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from tfspk.artifacts.card import INPUT, LABELS, PARAMS
from tfspk.artifacts.stored import CHECKPOINTS, EXPORTS, is_run, require_no_wildcards
from tfspk.base.errors import UserError
from tfspk.base.files import write_text
from tfspk.base.remote import url_of
from tfspk.base.text import numbered_lines

_LOCK = ".lock"


class RunFolder:
    """`path` is always local. `location` is where the user keeps the run."""

    def __init__(self, path: str | Path) -> None:
        self.path, self.location = Path(path), url_of(path) or str(Path(path))
        self.checkpoints = self.path / CHECKPOINTS
        self.tensorboard = self.path / "tensorboard"
        self.exports = self.path / EXPORTS
        self.history = self.path / "history.jsonl"

    def exists(self) -> bool:
        return is_run(self.path)

    def has_checkpoints(self) -> bool:
        return self.exists() and any(self.checkpoints.rglob("ckpt-*.index"))

    def require_existing(self) -> None:
        if not self.exists():
            found = f"it has no {PARAMS}" if self.path.exists() else "there is no such folder"
            raise UserError(f"{self.location} is not a run: {found}.")

    def require_usable(self) -> None:
        """Refuses to scatter a run among other files."""
        require_no_wildcards(self.path.resolve())
        if self.exists() or not self.path.exists():
            return
        if not self.path.is_dir() or any(
            not each.name.startswith(".") and each.name not in (LABELS, INPUT)
            for each in self.path.iterdir()
        ):
            raise UserError(f"{self.location} exists and is not a run. Give --run a new folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One trainer at a time. The system releases the lock of a process that dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / _LOCK).open("a+") as file:
            if not _try_lock(file.fileno()):
                raise UserError(
                    f"Another process is training in {self.path}. Stop it, or use another --run."
                )
            yield

    def require_checkpoints_as_seen(self, seen: bool) -> None:
        """Once locked: another trainer may have come and gone since the folder was first read."""
        if self.has_checkpoints() != seen:
            raise UserError(
                f"Another process has just changed {self.location}. Run the command again."
            )

    def publish(self) -> None:
        """Makes what has been written so far durable. On a local disk it already is."""

    def move_aside(self) -> str:
        """Renames the run to the first free `<name>.old-<n>`."""
        path = self.path.resolve()
        aside = next(
            each for n in count(1) if not (each := path.with_name(f"{path.name}.old-{n}")).exists()
        )
        with self.locked():
            pass
        return str(path.rename(aside))

    def write_history(self, epochs: Sequence[dict[str, Any]]) -> None:
        write_text(self.history, "".join(json.dumps(epoch) + "\n" for epoch in epochs))

    def read_history(self) -> list[dict[str, Any]]:
        epochs = []
        for number, line in numbered_lines(self.history) if self.history.exists() else ():
            try:
                epochs.append(json.loads(line))
            except ValueError as error:
                raise UserError(f"{self.history}, line {number}, is damaged: {error}.") from error
        return epochs


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, 0, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
