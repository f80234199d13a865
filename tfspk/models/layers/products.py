"""The matrix product that dense layers, convolutions and front ends come down to."""

import keras
import tensorflow as tf


def project(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """`[..., m]` times `[m, n]` as a single two-dimensional product."""
    outputs = tf.reshape(inputs, [-1, matrix.shape[0]]) @ matrix
    return tf.reshape(outputs, [*keras.ops.shape(inputs)[:-1], matrix.shape[1]])
