"""Lengths, angles and margins, with finite gradients at a zero vector and at a cosine of +-1."""

import math

import tensorflow as tf

from tfspk.objectives.base import Progress

_SQUARED_NORM_FLOOR = 1e-12
_SQUARED_SINE_FLOOR = 1e-7  # About the gap between 1 and the next float32.
_RAMP_REMAINDER = 1e-3


def root(squares: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.maximum(squares, _SQUARED_NORM_FLOOR))


def norm(vectors: tf.Tensor) -> tf.Tensor:
    """`[..., size]` to `[..., 1]`."""
    return root(tf.reduce_sum(tf.square(vectors), axis=-1, keepdims=True))


def unit(vectors: tf.Tensor, axis: int = -1) -> tf.Tensor:
    """Scaled to length 1; a zero vector stays zero."""
    return tf.math.l2_normalize(vectors, axis, _SQUARED_NORM_FLOOR)


def add_angle(cosines: tf.Tensor, radians: tf.Tensor | float) -> tf.Tensor:
    """cos(angle + radians), continued past pi so that it keeps falling."""
    sines = tf.sqrt(tf.maximum(1 - tf.square(cosines), _SQUARED_SINE_FLOOR))
    turned = cosines * tf.cos(radians) - sines * tf.sin(radians)
    return tf.where(cosines > -tf.cos(radians), turned, -turned - 2)


def subtract_angle(cosines: tf.Tensor, radians: tf.Tensor | float) -> tf.Tensor:
    """cos(angle - radians), continued below 0 so that it keeps rising."""
    return -add_angle(-cosines, radians)


def multiply_angle(cosines: tf.Tensor, times: int) -> tf.Tensor:
    """cos(times * angle), with each half period flipped and shifted so that it keeps falling."""
    previous, multiple, half_periods = tf.ones_like(cosines), cosines, tf.zeros_like(cosines)
    for k in range(1, times):
        # Chebyshev's recurrence needs no arccosine, whose slope is infinite at +-1.
        previous, multiple = multiple, 2 * cosines * multiple - previous
        half_periods += tf.cast(cosines < math.cos(k * math.pi / times), cosines.dtype)
    return (1 - 2 * (half_periods % 2)) * multiple - 2 * half_periods


def ramp_share(ramp: tuple[float, float] | None, progress: Progress) -> tf.Tensor:
    """How much of a margin applies: 0 before the ramp, 1 after it, and 1 - 0.001^t across it."""
    if ramp is None:
        return tf.constant(1.0)
    start, end = ramp
    across = tf.clip_by_value((progress.share - start) / ((end - start) or 1.0), 0.0, 1.0)
    return tf.where(progress.share >= end, 1.0, 1 - _RAMP_REMAINDER**across)


def mean_where(counted: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The mean of the values that count, or 0 if none does."""
    count = tf.reduce_sum(tf.cast(counted, values.dtype))
    return tf.reduce_sum(tf.where(counted, values, 0.0)) / tf.maximum(count, 1.0)
