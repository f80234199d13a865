"""Compares an export with the model that it came from."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from tfspk.base.errors import UserError
from tfspk.experiment.card import Card
from tfspk.inference.batching import Network
from tfspk.pipeline.crops import pad_together
from tfspk.preparation.demo import demo_corpus

TOLERANCE = 1e-3
_EXTRA_FRAMES = (20, 97, 300, 811)  # Beyond the model's minimum: odd and even, short and long.


def compare_at_several_lengths(
    card: Card,
    original: Network,
    unpadded: Callable[[NDArray[np.float32]], Mapping[str, ArrayLike]],
    padded: Network | None = None,
    tolerance: float = TOLERANCE,
) -> float:
    """The largest relative difference, clip by clip and in one padded batch.

    Raises a UserError if it is above `tolerance`.
    """
    clips, differences = probe_clips(card), []
    with _full_precision():
        together = padded(*pad_together(clips)) if padded else {}
        for row, clip in enumerate(clips):
            alone = unpadded(clip[np.newaxis])
            for name, (expected,) in original(*pad_together([clip])).items():
                found = [np.asarray(alone[name])[0]] + ([together[name][row]] if padded else [])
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
    if card.feature_width is not None:
        random = np.random.default_rng(0)
        return [random.standard_normal((count, card.feature_width), np.float32) for count in counts]
    voices = demo_corpus(card.sample_rate, voices=len(counts), sessions=1, clips=1)
    sizes = [card.params.frontend.samples_for(count) + count % 7 for count in counts]
    return [np.resize(voices.read(row), size) for row, size in enumerate(sizes)]


@contextmanager
def _full_precision() -> Iterator[None]:
    """Recent GPUs round the inputs of matrix products to 10 bits unless told not to."""
    earlier = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(earlier)
