"""Compares an export with the model that it came from."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError
from tfspk.embedding.embedder import Network, Outputs, pad_together
from tfspk.embedding.runtimes import ExportedNetwork, cause_of
from tfspk.preparation.demo import demo_corpus
from tfspk.restoring.networks import KerasNetwork, open_export
from tfspk.tasks.base import Task

TOLERANCE = 1e-3
INT8_TOLERANCE = 0.15  # Rounding moves outputs by a few percent; a wrong graph by their whole size.
# How many frames each test clip has beyond the model's minimum. The first two are equal, so that
# they can share a batch without padding.
_EXTRA_FRAMES = (20, 20, 97, 300, 811)


def compare_at_several_lengths(
    task: Task, written: StoredModel, tolerance: float, cuts_silence: bool = False
) -> float:
    """The largest relative difference, for single clips and for batches with and without padding.

    Raises a UserError if it is above `tolerance`, or if the export does not run. An export that
    `cuts_silence` must also give the same outputs for a waveform with zeros after it.
    """
    layers, clips = KerasNetwork.of(task), probe_clips(task.card)
    original: Network = layers if task.params.encoder.recurrent else layers.eagerly
    ids = np.arange(len(clips), dtype=np.int32) % max(1, len(task.card.labels))

    def run(network: Network, rows: list[int]) -> Outputs:
        extra = dict.fromkeys(task.params.task.extra_inputs, ids[rows])
        inputs, lengths = pad_together([clips[row] for row in rows])
        return network(inputs, lengths, **extra)

    with full_precision():
        expected = [run(original, [row]) for row in range(len(clips))]
        try:
            with_zeros = cuts_silence and task.card.inputs.feature_width is None
            ways = _ways_to_run(open_export(written), len(clips), with_zeros)
            found = [(rows, run(network, rows)) for network, rows in ways]
        except Exception as error:  # The runtimes' errors have no narrower base in common.
            reason = cause_of(error.__cause__ or error)
            cause = f"The export does not run ({reason}), so it was not kept."
            raise UserError(cause, code="unsupported") from error
    differences = [
        np.abs(outputs[name][place] - values).max() / max(float(np.abs(values).max()), 1e-12)
        for rows, outputs in found
        for place, row in enumerate(rows)
        for name, (values,) in expected[row].items()
    ]
    worst = float(np.max(differences))
    if not worst <= tolerance:
        raise UserError(
            f"The export differs from the run by {worst:.2g}, above the limit of {tolerance:g}, "
            "so it was not kept.",
            code="unsupported",
        )
    return worst


def _ways_to_run(
    exported: ExportedNetwork, count: int, with_zeros: bool
) -> list[tuple[Network, list[int]]]:
    """Each way to call the export, with the numbers of the test clips that make up its batch."""

    def unpadded(inputs: NDArray[np.float32], lengths: NDArray, **extra: NDArray) -> Outputs:
        return exported.unpadded(inputs, **extra)

    def zeros_added(inputs: NDArray[np.float32], lengths: NDArray, **extra: NDArray) -> Outputs:
        return exported.unpadded(np.concatenate([inputs, np.zeros_like(inputs)], axis=1), **extra)

    ways: list[tuple[Network, list[int]]] = [(unpadded, [row]) for row in range(count)]
    if exported.takes_batches:
        ways += [(unpadded, [0, 1]), (exported, list(range(count)))]
    return [*ways, (zeros_added, [2])] if with_zeros else ways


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
def full_precision() -> Iterator[None]:
    """Recent GPUs round the inputs of matrix products to 10 bits unless told not to."""
    earlier = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(earlier)
