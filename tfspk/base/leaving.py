"""Ends a command with its true status, even where TensorFlow cannot shut down."""

import logging
import os
import sys
import threading
import weakref

_abrupt = threading.Event()


def leave_abruptly() -> None:
    """Notes that native code would hang or abort if this process ended in the usual way."""
    _abrupt.set()


def leave(status: int) -> int:
    """The last thing a command does. Returns `status`, unless it has to end the process itself."""
    if _abrupt.is_set():
        weakref.finalize._exitfunc()  # type: ignore[attr-defined]  # Removes temporary folders.
        logging.shutdown()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status
