"""Muon (Jordan et al., 2024), scaled to take AdamW's rates (Liu et al., 2025).

Keras's own leaves kernels that are not two-dimensional to AdamW, which is all of tfspk's.
"""

from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAM_UPDATE_SIZE = 0.2  # The usual root mean square of Adam's update, over the learning rate.


class Muon(keras.optimizers.AdamW):
    """Moves `kernels` by their orthogonalised Nesterov momentum, and other weights as AdamW."""

    def __init__(self, kernels: Iterable[keras.Variable], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._kernel_keys = frozenset(map(self._var_key, kernels))

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: tf.Tensor) -> None:
        if self._var_key(variable) not in self._kernel_keys:
            super().update_step(gradient, variable, learning_rate)
            return
        stored = self._momentums[self._get_variable_index(variable)]
        momentum = self.beta_1 * stored + gradient
        self.assign(stored, momentum)
        direction = tf.reshape(gradient + self.beta_1 * momentum, [-1, variable.shape[-1]])
        size = learning_rate * _ADAM_UPDATE_SIZE * max(direction.shape) ** 0.5
        self.assign_sub(variable, size * tf.reshape(orthogonalized(direction), variable.shape))


def orthogonalized(matrix: tf.Tensor) -> tf.Tensor:
    """The matrix with the same singular vectors, and singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(orthogonalized(tf.transpose(matrix)))
    first, third, fifth = _NEWTON_SCHULZ
    matrix /= tf.norm(matrix) + 1e-7
    for _ in range(_ITERATIONS):
        gram = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = first * matrix + (third * gram + fifth * gram @ gram) @ matrix
    return matrix
