"""Cuts digital silence out of an export's input, for a network that does not do so itself.

Imported models and those trained without `features.drop_silence` rely on tfspk to cut it first. An
export may be run without tfspk, so its graph does the same, by the rules of
`corpus.audio.silence` for constant and dithered stretches. It finds nothing more in a clip that
tfspk has cut, so the model's embeddings and its fingerprint stay what they are.
"""

import math

import tensorflow as tf

from tfspk.artifacts.card import Card
from tfspk.models.layers.masking import Lengths, fill_padding, frame_mask

_STILL, _STILL_SECONDS = 10 ** (-86 / 20), 0.01  # A step between samples, relative to the peak.
_DITHERED, _DITHERED_SECONDS = 10 ** (-68 / 20), 0.06
_DITHER = 2.5 * 2.0**-15  # The largest step that dither makes in 16-bit audio.
_HUGE = 1e30


def is_needed(card: Card) -> bool:
    """A classifier or a detector learns from its clips' silence too, and keeps it."""
    return card.params.task.open_set and not card.params.features.drop_silence


def cut(inputs: tf.Tensor, lengths: Lengths, card: Card) -> tuple[tf.Tensor, Lengths]:
    """Waveforms or features, each row without its silence. A row of nothing else stays as it is.

    A batch that is known to be one clip comes back with no padding, and so needs no lengths.
    """
    silent = _silent(inputs, lengths, card)
    real = tf.ones_like(silent) if lengths is None else frame_mask(silent, lengths)
    sounding = tf.reduce_sum(tf.cast(real & ~silent, tf.int32), axis=1, keepdims=True)
    kept = real & (~silent | tf.equal(sounding, 0))
    if inputs.shape[0] == 1:
        return tf.gather(inputs, tf.reshape(tf.where(kept[0]), [-1]), axis=1), None
    rows = tf.ragged.boolean_mask(inputs, kept)
    padded = tf.ensure_shape(rows.to_tensor(), [None, None, *inputs.shape[2:]])
    return padded, tf.cast(rows.row_lengths(), tf.int32)


def _silent(inputs: tf.Tensor, lengths: Lengths, card: Card) -> tf.Tensor:
    """bool `[batch, time]`. In features, digital silence is a frame that repeats."""
    values = inputs if inputs.shape.rank == 3 else tf.expand_dims(inputs, -1)
    changes = _framed(values, _HUGE, 0, 1) - _framed(values, _HUGE, 1, 0)
    steps = fill_padding(tf.reduce_max(tf.abs(changes), axis=2)[:, :-1], lengths, _HUGE)
    if not card.inputs.is_waveform(inputs.shape):
        return _in_runs(steps <= 0, 2)
    peak = (_highest(values, lengths) + _highest(-values, lengths)) / 2  # Of each channel.
    peak = tf.reduce_max(peak, axis=1, keepdims=True)
    still = _in_runs(steps <= _STILL * peak, math.ceil(_STILL_SECONDS * card.sample_rate))
    faint = steps <= tf.minimum(_DITHERED * peak, _DITHER)
    return still | _in_runs(faint, math.ceil(_DITHERED_SECONDS * card.sample_rate))


def _highest(values: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    """`[batch, channels]`, over the real part of each row."""
    return tf.reduce_max(_framed(fill_padding(values, lengths, -_HUGE), -_HUGE, 1, 0), axis=1)


def _framed(values: tf.Tensor, value: float, before: int, after: int) -> tf.Tensor:
    """Padded in time. That also spares ONNX Runtime an empty clip, of which it takes no maximum."""
    return tf.pad(values, [[0, 0], [before, after], [0, 0]], constant_values=value)


def _in_runs(like_previous: tf.Tensor, least: int) -> tf.Tensor:
    """bool `[batch, time]`: the places in a run of at least `least` that are all alike."""
    alike = tf.cast(like_previous, tf.int32)
    running = tf.cumsum(tf.pad(alike, [[0, 0], [least - 1, 0]]), axis=1)
    ends_a_run = tf.equal(running[:, least - 1 :] - running[:, : 1 - least], least - 1)
    # A place is in a run if one ends there, or at one of the next `least - 1`.
    ends = tf.cumsum(tf.pad(tf.cast(ends_a_run, tf.int32), [[0, 0], [1, least - 1]]), axis=1)
    return ends[:, least:] > ends[:, :-least]
