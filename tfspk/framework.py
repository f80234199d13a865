"""Imports TensorFlow only when it is needed, and hides the messages that it prints at start."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from tfspk.base import remote
from tfspk.base.errors import UserError
from tfspk.base.system import leave_abruptly, require_extra, require_full_install
from tfspk.base.terminal import quiet

# Called just before TensorFlow is imported. Only the commands put anything here.
before_start: list[Callable[[], None]] = []
_starting = Lock()


def start_tensorflow() -> None:
    """Call it before the first import of a module that needs TensorFlow."""
    with _starting:
        if "tensorflow" in sys.modules:
            return
        for action in before_start:
            action()
        require_full_install("This", "tensorflow")
        with quiet():
            import tensorflow

            tensorflow.config.list_physical_devices()


def load_extra(needed_by: str) -> None:
    """Adds tensorflow-io's file systems to TensorFlow's."""
    require_extra("io", needed_by, "tensorflow_io")
    start_tensorflow()
    importlib.import_module("tensorflow_io")
    leave_abruptly()  # Its S3 client aborts the process at exit.


@contextmanager
def _file_systems(url: str) -> Iterator[remote.Store]:
    if url.partition(":")[0] in remote.SCHEMES_IN_THE_EXTRA:
        load_extra(url)
    start_tensorflow()
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        reason = (error.message.splitlines() or [type(error).__name__])[0][:200]
        cause = f"Cannot use {url}: {reason}."
        remedy = "Check the path, the credentials and the connection."
        raise UserError(cause, remedy, path=url, code="unreadable_file") from error


remote.connect = _file_systems
