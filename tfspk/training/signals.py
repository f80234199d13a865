"""Turns Ctrl-C and SIGTERM into a request to stop once the step in hand is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType


class Interrupted(KeyboardInterrupt):
    """Training was stopped by the signal `number`, and its checkpoint is written."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@dataclass
class StopRequest:
    number: int | None = None


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """A second Ctrl-C stops at once. Off the main thread, Python delivers no signals."""
    request = StopRequest()

    def note(number: int, frame: FrameType | None) -> None:
        if request.number == number == signal.SIGINT:
            raise KeyboardInterrupt
        request.number = number

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    earlier = {number: signal.signal(number, note) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
