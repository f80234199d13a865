"""Reading any part of a recording that cannot seek, such as WebM or raw AAC, in one pass."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from threading import Lock

import numpy as np
from numpy.typing import NDArray

Blocks = Iterator[NDArray[np.float32]]  # Consecutive pieces, each [samples, channels].

_MOST_TAPES = 32
_LARGEST_TAPE_BYTES = 1 << 30


class DecodedBuffer:
    """Decodes as far as it is asked to, into a nameless temporary file that is used as a ring.

    Only a read from further back than the ring reaches starts the decoder again.
    """

    def __init__(self, play: Callable[[], Blocks], channels: int) -> None:
        self._play, self._channels, self._step = play, channels, 4 * channels
        room = shutil.disk_usage(tempfile.gettempdir()).free // _MOST_TAPES
        self.capacity = min(room, _LARGEST_TAPE_BYTES) // self._step  # In samples.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (It lasts as long as this object.)
        weakref.finalize(self, self._file.close)
        self._lock = Lock()
        self._blocks: Blocks | None = None
        self._end = 0

    def read(self, start: int, stop: int) -> NDArray[np.float32]:
        """`[samples, channels]`, fewer at the end. The span and one block must fit in the ring."""
        with self._lock:
            # Put back only on success: a decoder that was interrupted has lost its place.
            blocks, self._blocks = self._blocks, None
            if blocks is None or start < self._end - self.capacity:
                blocks, self._end = self._play(), 0
            while self._end < stop and (block := next(blocks, None)) is not None:
                for first, last, offset in self._places(self._end, self._end + len(block)):
                    part = block[first - self._end : last - self._end].tobytes()
                    if os.pwrite(self._file.fileno(), part, offset) < len(part):
                        raise OSError("The disk for temporary files is full.")
                self._end += len(block)
            raw = bytearray().join(
                os.pread(self._file.fileno(), (last - first) * self._step, offset)
                for first, last, offset in self._places(start, min(stop, self._end))
            )
            self._blocks = blocks
        return np.frombuffer(raw, np.float32).reshape(-1, self._channels)

    def _places(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """The span in unbroken parts: each one's first sample, its end, and its byte offset."""
        while start < stop:
            last = min(stop, start - start % self.capacity + self.capacity)
            yield start, last, start % self.capacity * self._step
            start = last


_tapes: weakref.WeakKeyDictionary[object, DecodedBuffer] = weakref.WeakKeyDictionary()
_tapes_lock = Lock()


def tape_of(owner: object, play: Callable[[], Blocks], channels: int) -> DecodedBuffer:
    """The same tape each time, while `owner` lives and is among the last few to ask."""
    with _tapes_lock:
        _tapes[owner] = tape = _tapes.pop(owner, None) or DecodedBuffer(play, channels)
        for oldest in list(_tapes)[:-_MOST_TAPES]:
            del _tapes[oldest]
    return tape
