"""Hands the step its batches, and lets go of the pipeline in good time."""

import gc
import logging
import time
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

from tfspk.base.system import leave_abruptly
from tfspk.pipeline.augment import Batch
from tfspk.pipeline.batches import TrainingBatches

log = logging.getLogger(__name__)

_SECONDS_A_LOOK, _LOOKS_BEFORE_A_WARNING = 0.5, 120


class Feed:
    def __init__(self, dataset: Iterable[Batch], batches: TrainingBatches) -> None:
        self._batches, self._iterators = batches, [iter(dataset)]
        self._coming: Future[Batch] | None = None
        self._waited, self._looks = 0.0, 0
        weakref.finalize(self, _let_go, self._iterators)
        if batches.service:
            leave_abruptly()  # A request to a service with no worker never returns.

    def is_ready(self) -> bool:
        """Waits a moment at most. A data service can keep us for ever, deaf to every signal."""
        if not self._batches.service:
            return True
        if self._coming is None:
            fetching = ThreadPoolExecutor(1)
            self._coming, self._looks = fetching.submit(self._next), 0
            fetching.shutdown(wait=False)
        asked = time.perf_counter()
        wait([self._coming], _SECONDS_A_LOOK)
        self._waited, self._looks = self._waited + time.perf_counter() - asked, self._looks + 1
        if self._looks == _LOOKS_BEFORE_A_WARNING:
            log.warning("No batch for a minute. Does the data service have a worker?")
        return self._coming.done()

    def take(self) -> tuple[Batch, float]:
        """The next batch, and the seconds spent waiting for it."""
        asked, coming = time.perf_counter() - self._waited, self._coming
        self._coming, self._waited = None, 0.0
        return self._next() if coming is None else coming.result(), time.perf_counter() - asked

    def _next(self) -> Batch:
        with self._batches.own_errors():
            return next(self._iterators[0])


def _let_go(iterators: list[Iterator[Batch]]) -> None:
    """Before Python shuts down: an iterator waits for its readers, which then can no longer run."""
    iterators.clear()
    gc.collect()
