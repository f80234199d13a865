"""Traces a few training steps for TensorBoard's Profile tab."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from tfspk.config import Params

log = logging.getLogger(__name__)

_PROFILED_STEPS = 5
_WARM_UP_STEPS_PER_CROP_LENGTH = 3  # The first step of each crop length compiles.


class Profiler:
    """Writes the trace in `folder`. With no folder, it does nothing."""

    def __init__(self, folder: Path | None, params: Params) -> None:
        self._folder, self._steps, self._tracing = folder, 0, False
        self._warm_up = _WARM_UP_STEPS_PER_CROP_LENGTH * len(params.data.frame_counts)

    @contextmanager
    def step(self, number: int) -> Iterator[None]:
        if self._folder is not None and self._steps == self._warm_up:
            tf.profiler.experimental.start(str(self._folder))
            self._tracing = True
        with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
            yield
        self._steps += 1
        if self._steps == self._warm_up + _PROFILED_STEPS:
            self.close()

    def close(self) -> None:
        if self._folder is not None and self._steps <= self._warm_up:
            message = "No profile was taken: it begins after %d steps, and there were %d."
            log.warning(message, self._warm_up, self._steps)
        if self._tracing:
            self._tracing = False
            tf.profiler.experimental.stop()
            log.info("Wrote a profile. TensorBoard shows it once you have run: pip install xprof")
