"""Reading any part of a recording that cannot seek, such as WebM or raw AAC, in one pass."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from threading import Lock

import numpy as np
from numpy.typing import NDArray

Blocks = Iterator[NDArray[np.float32]]  # Consecutive arrays of [samples, channels].

_MAX_BUFFERS = 32
_MAX_BUFFER_BYTES = 1 << 30


class DecodedBuffer:
    """A ring buffer of decoded samples in a temporary file, filled as far as reads require.

    The decoder starts again only for a read from further back than the buffer reaches.
    """

    def __init__(self, decode: Callable[[], Blocks], channels: int) -> None:
        self._decode, self._channels = decode, channels
        self._sample_bytes = 4 * channels
        room = shutil.disk_usage(tempfile.gettempdir()).free // _MAX_BUFFERS
        self.capacity = min(room, _MAX_BUFFER_BYTES) // self._sample_bytes  # In samples.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (It lasts as long as this object.)
        weakref.finalize(self, self._file.close)
        self._lock = Lock()
        self._blocks: Blocks | None = None
        self._end = 0

    def read(self, start: int, stop: int) -> NDArray[np.float32]:
        """`[samples, channels]`, fewer at the end. The span plus a block must fit `capacity`."""
        with self._lock:
            # Put back only on success: a decoder that was interrupted has lost its place.
            blocks, self._blocks = self._blocks, None
            if blocks is None or start < self._end - self.capacity:
                blocks, self._end = self._decode(), 0
            while self._end < stop and (block := next(blocks, None)) is not None:
                for first, last, offset in self._places(self._end, self._end + len(block)):
                    part = block[first - self._end : last - self._end].tobytes()
                    if os.pwrite(self._file.fileno(), part, offset) < len(part):
                        raise OSError("The disk for temporary files is full.")
                self._end += len(block)
            raw = bytearray().join(
                os.pread(self._file.fileno(), (last - first) * self._sample_bytes, offset)
                for first, last, offset in self._places(start, min(stop, self._end))
            )
            self._blocks = blocks
        return np.frombuffer(raw, np.float32).reshape(-1, self._channels)

    def _places(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Splits a span where the ring wraps. Yields each part's start, stop and byte offset."""
        while start < stop:
            last = min(stop, start - start % self.capacity + self.capacity)
            yield start, last, start % self.capacity * self._sample_bytes
            start = last


_buffers: weakref.WeakKeyDictionary[object, DecodedBuffer] = weakref.WeakKeyDictionary()
_buffers_lock = Lock()


def buffer_of(owner: object, decode: Callable[[], Blocks], channels: int) -> DecodedBuffer:
    """The buffer of `owner`, kept while `owner` lives and is among the most recently read."""
    with _buffers_lock:
        _buffers[owner] = buffer = _buffers.pop(owner, None) or DecodedBuffer(decode, channels)
        for oldest in list(_buffers)[:-_MAX_BUFFERS]:
            del _buffers[oldest]
    return buffer
