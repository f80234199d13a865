"""Importing TensorFlow, which takes seconds and prints noise: late, once and quietly."""

import sys
from collections.abc import Callable
from threading import Lock

from tfspk.base.terminal import quiet

# What a command does to its process first. A program that imports tfspk leaves this empty.
before_start: list[Callable[[], None]] = []
_starting = Lock()


def start_tensorflow() -> None:
    """Call it before the first import of a module that needs TensorFlow."""
    with _starting:
        if "tensorflow" in sys.modules:
            return
        for action in before_start:
            action()
        with quiet():
            import tensorflow

            tensorflow.config.list_physical_devices()
