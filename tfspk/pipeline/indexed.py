"""The usual source of crops: one call to Python a batch, which reads just the ranges it needs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfspk.config import Params
from tfspk.corpus import Corpus
from tfspk.pipeline.augment import SoundOp
from tfspk.pipeline.crops import Crops, read_crops
from tfspk.pipeline.sampler import Sampler
from tfspk.pipeline.sounds import Sounds
from tfspk.pipeline.source import PARALLEL_BATCHES, Finish, Part, Source, as_written, segment_keys


class IndexedSource(Source):
    """Batch n depends on (seed, n) alone, and a worker's part of it on nothing more."""

    def __init__(self, corpus: Corpus, params: Params) -> None:
        super().__init__(corpus, params)
        self._sampler = Sampler(corpus, params)
        self._failure: Exception | None = None

    def dataset(self, first_step: int, part: Part, finish: Finish) -> tf.data.Dataset:
        train = self.params.train
        places = part.places(train.batch_size, train.accumulate)
        specs = self.crop_specs(len(places))

        def read(step: np.int64) -> Crops:
            return read_crops(self.corpus, self.params, self._sampler.plan(int(step)), places)

        @as_written
        def batch(step: tf.Tensor) -> Any:
            values = self._in_python(read, [step], [spec.dtype for spec in specs])
            crops = Crops(*map(tf.ensure_shape, values, [spec.shape for spec in specs]))
            keys = segment_keys(self.params.seed, step, train.batch_size)
            return finish(crops, tf.gather(keys, places))

        steps = tf.data.Dataset.counter(first_step)
        return steps.map(batch, PARALLEL_BATCHES, deterministic=True)

    def as_operation(self, kind: str, sounds: Sounds) -> SoundOp:
        def draw(key: np.ndarray, samples: np.int32, label: np.int32) -> np.ndarray:
            return sounds(np.random.default_rng(key.view(np.uint64)), int(samples), int(label))

        return lambda *inputs: tf.ensure_shape(self._in_python(draw, inputs, tf.float32), [None])

    def cause_of(self, error: tf.errors.OpError) -> Exception:
        return self._failure or error

    def _in_python(self, function: Callable[..., Any], inputs: Any, types: Any) -> Any:
        def remembering_failure(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except Exception as error:
                self._failure = self._failure or error
                raise

        return tf.numpy_function(remembering_failure, inputs, types, stateful=False)
