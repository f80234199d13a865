"""The usual source of crops, which picks each batch from the corpus's index and reads only that."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.config import Params
from tfspk.corpus import Corpus
from tfspk.embedding.embedder import pad_together
from tfspk.pipeline import crops
from tfspk.pipeline.augment import SoundOp
from tfspk.pipeline.crops import Crops, Finish, Portion
from tfspk.pipeline.sounds import SoundSource

_BATCH_STREAM, _PASS_STREAM = 0, 1


class IndexedSource:
    """Batch n depends on the seed and on n alone, however many workers share it."""

    def __init__(self, corpus: Corpus, params: Params) -> None:
        self.corpus, self.params = corpus, params
        self._sampler = Sampler(corpus, params)
        self._failure: Exception | None = None

    def dataset(self, first_step: int, part: Portion, finish: Finish) -> tf.data.Dataset:
        """Endless batches, each read by one call to Python."""
        train = self.params.train
        positions = part.positions(train.batch_size, train.accumulate)
        specs = Crops.specs(self.corpus, len(positions))

        def read(step: np.int64) -> Crops:
            return read_crops(self.corpus, self.params, self._sampler.plan(int(step)), positions)

        @crops.no_autograph
        def batch(step: tf.Tensor) -> Any:
            values = self._in_python(read, [step], [spec.dtype for spec in specs])
            shaped = Crops(*map(tf.ensure_shape, values, [spec.shape for spec in specs]))
            keys = crops.segment_keys(self.params.seed, step, train.batch_size)
            return finish(shaped, tf.gather(keys, positions))

        steps = tf.data.Dataset.counter(first_step)
        return steps.map(batch, crops.PARALLEL_BATCHES, deterministic=True)

    def as_operation(self, kind: str, sounds: SoundSource) -> SoundOp:
        def draw(key: np.ndarray, samples: np.int32, label: np.int32) -> np.ndarray:
            return sounds(np.random.default_rng(key.view(np.uint64)), int(samples), int(label))

        return lambda *inputs: tf.ensure_shape(self._in_python(draw, inputs, tf.float32), [None])

    def cause_of(self, error: tf.errors.OpError) -> Exception:
        """What to tell the user when the dataset has failed."""
        return self._failure or error

    def _in_python(self, function: Callable[..., Any], inputs: Any, types: Any) -> Any:
        def remembering_failure(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except Exception as error:
                self._failure = self._failure or error
                raise

        return tf.numpy_function(remembering_failure, inputs, types, stateful=False)


@dataclass(frozen=True)
class BatchPlan:
    """What one global batch holds, grouped by speaker. The arrays are `[batch]`."""

    rows: NDArray[np.intp]  # The corpus rows to read.
    starts: NDArray[np.float64]  # Where each crop starts: 0 is the earliest place, and 1 the last.
    speeds: NDArray[np.int32]  # Indices into `Augment.class_speeds`, the same within a group.
    frames: int  # The length of every crop.


class Sampler:
    """Decides what each batch holds. It has no state."""

    def __init__(self, corpus: Corpus, params: Params) -> None:
        self._seed, self._frame_counts = params.seed, params.data.frame_counts
        self._speeds = len(params.augment.speeds)
        self._group = params.data.segments_per_speaker
        self._groups = params.train.batch_size // self._group
        self._by_speaker = params.data.sampling == "speakers" or self._group > 1
        self._speaker_rows = corpus.rows_by_label()
        self._weights = crops.draws_per_pass(corpus, params)
        self._speaker_weights = np.bincount(corpus.labels, self._weights)
        self._pass = lru_cache(maxsize=2)(self._shuffled_pass)

    def plan(self, step: int) -> BatchPlan:
        random = np.random.default_rng([self._seed, _BATCH_STREAM, step])
        rows = self._speaker_groups(random) if self._by_speaker else self._next_in_pass(step)
        speeds = random.integers(self._speeds, size=self._groups, dtype=np.int32)
        frames = int(random.choice(self._frame_counts))
        return BatchPlan(rows, random.random(len(rows)), speeds.repeat(self._group), frames)

    def _speaker_groups(self, random: np.random.Generator) -> NDArray[np.intp]:
        speakers = _distinct(self._speaker_weights, self._groups, random)
        candidates = [self._speaker_rows[speaker] for speaker in speakers]
        groups = [rows[_distinct(self._weights[rows], self._group, random)] for rows in candidates]
        return np.concatenate(groups)

    def _next_in_pass(self, step: int) -> NDArray[np.intp]:
        draws = range(step * self._groups, (step + 1) * self._groups)
        count = len(self._weights)
        return np.array([self._pass(draw // count)[draw % count] for draw in draws])

    def _shuffled_pass(self, number: int) -> NDArray[np.intp]:
        """One pass over the data: each row in proportion to its weight, or once if all equal."""
        random = np.random.default_rng([self._seed, _PASS_STREAM, number])
        count = len(self._weights)
        edges = np.cumsum(self._weights)
        rows = np.searchsorted(edges, np.arange(count) + random.uniform(0.001, 0.999))
        return random.permutation(np.minimum(rows, count - 1))


def _distinct(weights: NDArray, count: int, random: np.random.Generator) -> NDArray[np.intp]:
    """A weighted draw without replacement, which repeats itself if there are too few to draw."""
    return np.resize(np.argsort(random.exponential(size=len(weights)) / weights), count)


def read_crops(
    corpus: Corpus, params: Params, plan: BatchPlan, positions: NDArray[np.intp]
) -> Crops:
    """Reads the segments at `positions` in the planned batch."""
    speeds = np.array(params.augment.class_speeds)[plan.speeds]
    size = corpus.length_of(plan.frames, params)
    shortest = corpus.length_of(params.encoder.min_frames, params)
    if params.data.whole_utterances:
        size = bucket(max(shortest, (corpus.lengths[plan.rows] / speeds).max()))
    least, rows = shortest if params.data.padded else size, plan.rows[positions]
    read = [
        crops.read_crop(corpus, row, start, math.ceil(size * speed), math.ceil(least * speed))
        for row, start, speed in zip(rows, plan.starts[positions], speeds[positions], strict=True)
    ]
    return Crops(*pad_together(read), rows.astype(np.int32), plan.speeds[positions], np.int32(size))


def bucket(length: float) -> int:
    """Rounds up to a power of the square root of 2, since XLA compiles once for each length."""
    return math.ceil(2 ** (math.ceil(2 * math.log2(length)) / 2))
