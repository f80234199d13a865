"""The constrained factor of a TDNN-F layer (Povey et al., 2018)."""

from typing import Any

import tensorflow as tf

from tfspk.models.layers import context
from tfspk.models.layers.base import Layer
from tfspk.models.layers.conv import Conv1D
from tfspk.models.layers.masking import Lengths


class SemiOrthogonalConv1D(Layer):
    """A `Conv1D` without bias whose kernel training keeps close to semi-orthogonal.

    It takes a `semi_orthogonal_step` at one training step in `every`, or never if that is 0.
    A frozen layer is left alone, and so is one held as low-rank factors, whose first factor
    carries the singular values.
    """

    def __init__(self, filters: int, kernel_size: int = 1, *, every: int, **kwargs: Any) -> None:
        # Only `conv` follows the precision policy. Read under it, the kernel would come back
        # rounded to 16 bits, and the step would store it so.
        super().__init__(dtype="float32", autocast=False, **kwargs)
        self.conv = Conv1D(filters, kernel_size, use_bias=False, name="conv")
        self.every = every

    def call(self, inputs: tf.Tensor, lengths: Lengths = None, training: bool = False) -> tf.Tensor:
        conv = self.conv
        outputs = conv(inputs, lengths)
        if training and self.every and conv.kernel.trainable and conv.rank is None:
            kernel = tf.stop_gradient(conv.kernel.value)
            stepped = semi_orthogonal_step(tf.reshape(kernel, [-1, conv.filters]))
            due = tf.equal(context.current().step % self.every, 0)
            conv.kernel.assign(tf.where(due, tf.reshape(stepped, kernel.shape), kernel))
        return outputs


def semi_orthogonal_step(matrix: tf.Tensor) -> tf.Tensor:
    """Moves a matrix towards having equal singular values, of whatever size.

    With M the matrix laid on its long side, P = MMᵀ and s = tr(PPᵀ) / tr(P), the step is
    M - (4 * speed / s)(P - sI)M.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(semi_orthogonal_step(tf.transpose(matrix)))
    gram = tf.matmul(matrix, matrix, transpose_b=True)
    trace = tf.reduce_sum(tf.square(matrix))
    scale = tf.math.divide_no_nan(tf.reduce_sum(tf.square(gram)), trace)
    # The spread is 1 at the goal. A speed of 1/8 converges quadratically there but can diverge
    # further off, so Kaldi halves it at each of two thresholds.
    spread = tf.math.divide_no_nan(scale * matrix.shape[0], trace)
    speed = tf.where(spread > 1.1, 1 / 32, tf.where(spread > 1.02, 1 / 16, 1 / 8))
    return matrix - 4 * speed * (tf.math.divide_no_nan(gram, scale) @ matrix - matrix)
