"""Lengths, angles and margins, with finite gradients at a zero vector and at a cosine of +-1."""

import math

import tensorflow as tf

_SQUARED_NORM_FLOOR = 1e-12
_SQUARED_SINE_FLOOR = 1e-7  # About the gap between 1 and the next float32.


def root(squares: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.maximum(squares, _SQUARED_NORM_FLOOR))


def norm(vectors: tf.Tensor) -> tf.Tensor:
    """The lengths of `[..., size]` vectors, as `[..., 1]`."""
    return root(tf.reduce_sum(tf.square(vectors), axis=-1, keepdims=True))


def unit(vectors: tf.Tensor, axis: int = -1) -> tf.Tensor:
    """Scales to length 1. A zero vector stays zero."""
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


def mean_where(counted: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The mean of the values that count, or 0 if none does."""
    count = tf.reduce_sum(tf.cast(counted, values.dtype))
    return tf.reduce_sum(tf.where(counted, values, 0.0)) / tf.maximum(count, 1.0)
