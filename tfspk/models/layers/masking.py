"""Arithmetic over the time axis that leaves out padding.

Tensors are `[batch, frames, ...]`. `lengths` is int32 `[batch]`, or None when nothing is padded,
which skips the masks. Padding may hold any finite value.
"""

from typing import TypeAlias

import tensorflow as tf

Lengths: TypeAlias = tf.Tensor | None


def frame_mask(frames: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """True on real frames; it broadcasts against `frames`."""
    mask = tf.sequence_mask(lengths, tf.shape(frames)[1])
    for _ in range(frames.shape.rank - 2):
        mask = tf.expand_dims(mask, -1)
    return mask


def fill_padding(frames: tf.Tensor, lengths: Lengths, value: float = 0.0) -> tf.Tensor:
    if lengths is None:
        return frames
    return tf.where(frame_mask(frames, lengths), frames, tf.cast(value, frames.dtype))


def lengths_or_full(frames: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    return tf.fill(tf.shape(frames)[:1], tf.shape(frames)[1]) if lengths is None else lengths


def time_mean(frames: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    """The mean over real frames, `[batch, 1, ...]`, summed in float32."""
    values = tf.cast(frames, tf.float32)
    if lengths is None:
        return tf.cast(tf.reduce_mean(values, axis=1, keepdims=True), frames.dtype)
    total = tf.reduce_sum(fill_padding(values, lengths), axis=1, keepdims=True)
    count = tf.reshape(tf.maximum(lengths, 1), [-1] + [1] * (frames.shape.rank - 1))
    return tf.cast(total / tf.cast(count, tf.float32), frames.dtype)


def time_weights(scores: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    """A softmax over the real frames without the final division, so the largest weight is 1."""
    scores = fill_padding(scores, lengths, -1e30)
    return tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, axis=1, keepdims=True)))


def time_softmax(scores: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    """Weights that sum to 1 over the real frames."""
    weights = time_weights(scores, lengths)
    return weights / tf.reduce_sum(weights, axis=1, keepdims=True)


def mirror_edges(
    values: tf.Tensor, lengths: Lengths, before: int, after: int, repeat_edge: bool
) -> tf.Tensor:
    """Extends each row by reflection at its own ends, as many times over as it takes."""
    ends = lengths_or_full(values, lengths)[:, tf.newaxis]
    period = tf.maximum(2 * ends if repeat_edge else 2 * ends - 2, 1)
    places = tf.range(-before, tf.shape(values)[1] + after)
    # Reflected first, because tf2onnx takes the remainder of a negative number wrongly.
    places = tf.maximum(places, -places - int(repeat_edge)) % period
    places = tf.where(places < ends, places, period - places - int(repeat_edge))
    return tf.gather(values, places, batch_dims=1)
