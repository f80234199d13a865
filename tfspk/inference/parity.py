"""Compares an export with the model that it came from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.experiment.card import Card
from tfspk.inference.batching import Network, Outputs
from tfspk.inference.networks import KerasNetwork
from tfspk.pipeline.crops import pad_together
from tfspk.preparation.demo import demo_corpus
from tfspk.tasks.base import Task

TOLERANCE = 1e-3
_EXTRA_FRAMES = (20, 97, 300, 811)  # Beyond the model's minimum: odd and even, short and long.


def compare_at_several_lengths(
    task: Task,
    unpadded: Callable[..., Outputs],
    padded: Network | None = None,
    tolerance: float = TOLERANCE,
) -> float:
    """The largest relative difference, clip by clip and in one padded batch.

    Raises a UserError if it is above `tolerance`.
    """
    original, clips, differences = KerasNetwork.of(task), probe_clips(task.card), []
    ids = np.arange(len(clips), dtype=np.int32) % max(1, len(task.card.labels))
    with _full_precision():
        extra = dict.fromkeys(task.extra_inputs, ids)
        together = padded(*pad_together(clips), **extra) if padded else {}
        for row, clip in enumerate(clips):
            extra = dict.fromkeys(task.extra_inputs, ids[row : row + 1])
            alone = unpadded(clip[np.newaxis], **extra)
            for name, (expected,) in original(*pad_together([clip]), **extra).items():
                found = [alone[name][0]] + ([together[name][row]] if padded else [])
                scale = max(float(np.abs(expected).max()), 1e-12)
                differences += [np.abs(each - expected).max() / scale for each in found]
    worst = float(np.max(differences))
    if not worst <= tolerance:
        raise UserError(
            f"The export differs from the run by {worst:.2g}, above the limit of {tolerance:g}, "
            "so it was not kept."
        )
    return worst


def probe_clips(card: Card) -> list[NDArray[np.float32]]:
    """Synthetic speech, or random features for a model that takes features."""
    counts = [card.params.encoder.min_frames + extra for extra in _EXTRA_FRAMES]
    if (width := card.inputs.feature_width) is not None:
        random = np.random.default_rng(0)
        return [random.standard_normal((count, width), np.float32) for count in counts]
    channels, clips = card.inputs.channels, []
    voices = demo_corpus(card.sample_rate, voices=len(counts) + channels, sessions=1, clips=1)
    for row, count in enumerate(counts):
        size = card.params.frontend.samples_for(count) + count % 7
        columns = [np.resize(voices.read(row + channel), size) for channel in range(channels)]
        clips.append(np.column_stack(columns).reshape(size, *card.inputs.waveform_shape))
    return clips


@contextmanager
def _full_precision() -> Iterator[None]:
    """Recent GPUs round the inputs of matrix products to 10 bits unless told not to."""
    earlier = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(earlier)
