"""The matrix product that dense layers, convolutions and front ends come down to."""

import tensorflow as tf


def project(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """`[..., m]` times `[m, n]` as a single two-dimensional product."""
    outputs = tf.reshape(inputs, [-1, matrix.shape[0]]) @ matrix
    if inputs.shape.is_fully_defined():
        return tf.reshape(outputs, [*inputs.shape[:-1], matrix.shape[1]])
    outputs = tf.reshape(outputs, tf.concat([tf.shape(inputs)[:-1], [matrix.shape[1]]], axis=0))
    outputs.set_shape([*inputs.shape[:-1], matrix.shape[1]])
    return outputs
