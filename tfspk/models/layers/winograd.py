"""A three-tap convolution with half the multiplications: F(4, 3) of Lavin and Gray (2016).

Four outputs need six inputs. Mixed by `_INPUTS`, each of the six meets one mixture of the taps in
a matrix product, and `_OUTPUTS` mixes the six products: 6 products where the plain form has 12.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tfspk.models.layers.products import project

_TILE = 4
_INPUTS = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_TAPS: list[list[float]] = [
    [1 / 4, 0, 0],
    [-1 / 6, -1 / 6, -1 / 6],
    [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6],
    [1 / 24, -1 / 12, 1 / 6],
    [0, 0, 1],
]
_OUTPUTS = [
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1, 1, 4, 4, 0],
    [0, 1, -1, 8, -8, 1],
]


def winograd_convolution(inputs: tf.Tensor, kernel: tf.Tensor, dilation: int) -> tf.Tensor:
    """`[batch, frames, channels]` and `[3, channels, filters]`, with no padding and no stride."""
    (batch, frames, _), span = keras.ops.shape(inputs), _TILE * dilation
    count = frames - 2 * dilation
    tiles = (count + span - 1) // span
    padded = tf.pad(inputs, [[0, 0], [0, (tiles + 1) * span - frames], [0, 0]])
    grid = tf.reshape(padded, [batch, tiles + 1, _TILE, dilation, kernel.shape[1]])
    six = tf.unstack(grid[:, :-1], axis=2) + tf.unstack(grid[:, 1:, :2], axis=2)
    products = map(project, _mix(_INPUTS, six), _mix(_TAPS, tf.unstack(kernel)))
    outputs = tf.stack(_mix(_OUTPUTS, list(products)), axis=2)
    return tf.reshape(outputs, [batch, tiles * span, kernel.shape[2]])[:, :count]


def _mix(rows: Sequence[Sequence[float]], parts: list[tf.Tensor]) -> list[tf.Tensor]:
    return [
        tf.add_n([weight * part for weight, part in zip(row, parts, strict=True) if weight])
        for row in rows
    ]
