"""Free space, and keeping two commands out of one folder."""

import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfspk.base.errors import UserError

log = logging.getLogger(__name__)


def size_text(size: float) -> str:
    """A number of bytes as '550 MB' or '1.2 GB'."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):  # noqa: B007 (The last unit reached is used.)
        if size < 999.5:
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def require_space(folder: Path, needed: int, action: str) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"{action} needs {size_text(needed)}, and {folder} has {size_text(free)} free. "
            "Make room and run the command again, or choose a folder on another disk."
        )


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Holds a lock on the folder, which the system releases even if the process is killed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"Another tfspk-prepare is writing to {folder}. Wait for it, or stop it."
            ) from None
        except OSError as error:  # Some network file systems cannot lock a folder.
            log.debug("Going on without a lock on %s: %s", folder, error)
        yield
    finally:
        os.close(descriptor)
