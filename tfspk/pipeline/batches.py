"""The training input: an endless tf.data pipeline whose batch n depends on (seed, n) alone."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfspk.config import Params
from tfspk.corpus import Audio, Corpus
from tfspk.pipeline.augment import (
    Batch,
    SoundOp,
    augment_waveform,
    mix_up,
    reverse_time,
    spec_augment,
    swap_channels,
)
from tfspk.pipeline.crops import Crops, read_crops
from tfspk.pipeline.effects import change_speed
from tfspk.pipeline.sampler import Sampler
from tfspk.pipeline.sounds import Sounds, open_augmentation_sounds

_PARALLEL_BATCHES = min(os.cpu_count() or 1, 16)


class TrainingBatches:
    """Global batches of `train.batch_size` segments, grouped by speaker.

    A batch holds `inputs` (`[batch, samples]` or `[batch, frames, width]`), `labels` and `keys`,
    each segment's random seed. Where the parameters call for them it also holds `lengths`,
    SpecAugment's `kept_frames` and `kept_bins`, and mixup's `other_labels` and `own_share`.
    """

    def __init__(self, corpus: Corpus, params: Params, feature_width: int) -> None:
        self._corpus, self._params = corpus, params
        self._sampler = Sampler(corpus, params)
        self._failure: Exception | None = None
        content = corpus.content
        self._is_audio = isinstance(content, Audio)
        if isinstance(content, Audio):
            self._signals, self._tail = (
                content.channels,
                [content.channels] * (content.channels > 1),
            )
        else:
            self._signals, self._tail = content.signals, [content.width]
        self._feature_width = params.features.selected_dim or feature_width
        sounds = open_augmentation_sounds(params.augment, corpus, params.frontend.sample_rate)
        self._sounds = {kind: self._as_operation(source) for kind, source in sounds.items()}

    def dataset(self, first_step: int = 0) -> tf.data.Dataset:
        steps = tf.data.Dataset.counter(first_step)
        return steps.map(self._batch, _PARALLEL_BATCHES, deterministic=True).prefetch(2)

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        """Around a `next`: raises what a reader raised, not TensorFlow's wrapping of it."""
        try:
            yield
        except tf.errors.OpError:
            if self._failure is None:
                raise
            raise self._failure from None

    def _batch(self, step: tf.Tensor) -> Batch:
        params, size = self._params, self._params.train.batch_size
        crops = self._crops(step)
        keys = segment_keys(params.seed, step, size)
        if params.augment.changes_waveforms:
            inputs, lengths = tf.map_fn(
                lambda row: self._augment(*row, crops.size),
                (crops.inputs, crops.lengths, crops.labels, crops.speeds, keys),
                fn_output_signature=(tf.TensorSpec([None]), tf.TensorSpec([], tf.int32)),
            )
        else:
            inputs, lengths = _pad_to(crops.inputs, crops.size, axis=1), crops.lengths
        batch = {
            "inputs": tf.ensure_shape(inputs, crops.inputs.shape),
            "labels": crops.labels,
            "keys": keys,
        }
        if params.data.padded:
            batch["lengths"] = lengths
        if params.augment.swap_channels_probability and self._signals > 1:
            batch = swap_channels(batch, params.augment.swap_channels_probability, self._signals)
        if params.augment.reversed_labels:
            batch = reverse_time(batch, params.augment.reversed_labels)
        if params.augment.mixup_alpha:
            batch = mix_up(batch, params.augment.mixup_alpha, params.data.segments_per_speaker)
        if params.augment.time_masks or params.augment.frequency_masks:
            frames = self._frames_in(crops.size)
            batch |= spec_augment(keys, frames, self._feature_width, params.augment)
        return batch

    def _crops(self, step: tf.Tensor) -> Crops:
        size, tags = self._params.train.batch_size, self._corpus.tags
        column = tf.TensorSpec([size], tf.int32)
        specs = Crops(
            inputs=tf.TensorSpec([size, None, *self._tail]),
            lengths=column,
            labels=column if tags is None else tf.TensorSpec([size, tags.shape[1]]),
            speeds=column,
            size=tf.TensorSpec([], tf.int32),
        )
        values = self._in_python(self._read, [step], [spec.dtype for spec in specs])
        return Crops(*map(tf.ensure_shape, values, [spec.shape for spec in specs]))

    def _read(self, step: np.int64) -> Crops:
        return read_crops(self._corpus, self._params, self._sampler.plan(int(step)))

    def _augment(
        self,
        waveform: tf.Tensor,
        length: tf.Tensor,
        label: tf.Tensor,
        speed: tf.Tensor,
        key: tf.Tensor,
        size: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        options, rate = self._params.augment, self._params.frontend.sample_rate
        speeds = [partial(change_speed, waveform[:length], each) for each in options.class_speeds]
        waveform = tf.switch_case(speed, speeds)[:size]
        waveform = augment_waveform(waveform, key, label, options, self._sounds, rate)
        return _pad_to(waveform, size, axis=0), tf.size(waveform)

    def _frames_in(self, size: tf.Tensor) -> tf.Tensor:
        frontend = self._params.frontend
        spare = size + frontend.edge_samples - frontend.frame_samples
        return spare // frontend.hop_samples + 1 if self._is_audio else size

    def _as_operation(self, sounds: Sounds) -> SoundOp:
        def draw(key: np.ndarray, samples: np.int32, label: np.int32) -> np.ndarray:
            return sounds(np.random.default_rng(key.view(np.uint64)), int(samples), int(label))

        return lambda *inputs: tf.ensure_shape(self._in_python(draw, inputs, tf.float32), [None])

    def _in_python(self, function: Callable[..., Any], inputs: Any, types: Any) -> Any:
        def remembering_failure(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except Exception as error:
                self._failure = self._failure or error
                raise

        return tf.numpy_function(remembering_failure, inputs, types, stateful=False)


def segment_keys(seed: int, step: tf.Tensor, batch_size: int) -> tf.Tensor:
    """int64 `[batch, 2]`: a random seed for each place in the step's global batch."""
    key = tf.stack([tf.constant(seed, tf.int64), tf.cast(step, tf.int64)])
    return tf.random.stateless_uniform([batch_size, 2], key, None, None, dtype=tf.int64)


def _pad_to(values: tf.Tensor, size: tf.Tensor, axis: int) -> tf.Tensor:
    paddings: list[list[Any]] = [[0, 0] for _ in range(values.shape.rank)]
    paddings[axis][1] = size - tf.shape(values)[axis]
    return tf.pad(values, paddings)
