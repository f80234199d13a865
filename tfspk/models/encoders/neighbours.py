"""The modules that relate each point of a map to its nearest points in the other segments."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.models.layers import BatchNorm, Dense, Layer
from tfspk.models.layers.stages import dense_unit

_POSITION_UNITS = 16


class SenotModule(Layer):
    """Runs an MLP on each pair of a point and a neighbour, and takes the maximum over neighbours.

    SeNoT-Net took this from CPNet. It takes and returns `[batch * segments, bins, frames,
    channels]`, and starts out returning zeros. With `halved`, it works at half the resolution.
    """

    def __init__(
        self, channels: int, segments: int, neighbours: int, halved: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.segments, self.neighbours, self.halved = segments, neighbours, halved
        self.pair = PairLayer(max(channels // 4, 1), name="pair")
        self.hidden = dense_unit("hidden", max(channels // 2, 1))
        self.widen = Dense(channels, name="widen")
        self.norm = _ZeroInitialisedNorm(name="bn")

    def call(self, maps: tf.Tensor, training: bool = False) -> tf.Tensor:
        full, channels = tuple(maps.shape[1:3]), maps.shape[3]
        grid = searched_grid(full, self.halved)
        positions = tf.constant(_positions(self.segments, *grid), maps.dtype)
        points = tf.reshape(resize(maps, grid), [-1, positions.shape[0], channels])
        nearest = nearest_elsewhere(points, self.segments, self.neighbours)
        own, other = positions[:, tf.newaxis], tf.gather(positions, nearest)
        offsets = self.encode_positions(own, other, training)
        pairs = self.pair(offsets, points, nearest, training=training)
        summary = self.summarize(self.hidden(pairs, training=training), training)
        change = self.norm(self.widen(summary), training=training)
        return resize(tf.reshape(change, [-1, *grid, channels]), full)

    def encode_positions(self, own: tf.Tensor, other: tf.Tensor, training: bool) -> tf.Tensor:
        """Encodes positions of points `[points, 1, 3]` and neighbours `[batch, points, k, 3]`."""
        return other - own

    def summarize(self, pairs: tf.Tensor, training: bool) -> tf.Tensor:
        """`[batch, points, k, units]` to `[batch, points, units]`."""
        return tf.reduce_max(pairs, axis=2)


class AtresnModule(SenotModule):
    """ATReSN-Net's module: a learned code of the positions, and attention over the neighbours."""

    def __init__(self, channels: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(channels, *args, **kwargs)
        units = self.hidden.linear.filters
        self.position = dense_unit("position", _POSITION_UNITS)
        self.scores = Dense(units, use_bias=False, name="scores")
        self.attended = dense_unit("attended", units)

    def encode_positions(self, own: tf.Tensor, other: tf.Tensor, training: bool) -> tf.Tensor:
        offset = other - own
        # The original calls this signed sum a distance.
        values = [tf.reduce_sum(offset, -1, keepdims=True), offset, other - offset, other]
        return self.position(tf.concat(values, axis=-1), training=training)

    def summarize(self, pairs: tf.Tensor, training: bool) -> tf.Tensor:
        scores = self.scores(pairs)
        weights = tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, axis=2, keepdims=True)))
        mean = tf.reduce_sum(weights * pairs, axis=2) / tf.reduce_sum(weights, axis=2)
        return self.attended(mean, training=training)


class PairLayer(Layer):
    """Dense, normalisation and ReLU on [position, point, neighbour]: `[batch, points, k, units]`.

    The kernel is held in three parts, so a point is projected once and not once a pair.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.position = Dense(units, use_bias=False, name="position")
        self.own = Dense(units, name="own")
        self.other = Dense(units, use_bias=False, name="other")
        self.norm = BatchNorm(name="bn")

    def call(
        self, offsets: tf.Tensor, points: tf.Tensor, nearest: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        others = tf.gather(self.other(points), nearest, batch_dims=1)
        pairs = self.position(offsets) + tf.expand_dims(self.own(points), 2) + others
        return tf.nn.relu(self.norm(pairs, training=training))


class _ZeroInitialisedNorm(BatchNorm):
    def build(self, inputs_shape: tuple[int | None, ...]) -> None:
        super().build(inputs_shape)
        self.gamma.assign(tf.zeros(self.gamma.shape))


def searched_grid(sizes: tuple[int, ...], halved: bool) -> tuple[int, ...]:
    """The bins and frames that a module works on, for maps of these `sizes`."""
    return tuple(max(size // 2, 1) for size in sizes) if halved else sizes


def nearest_elsewhere(points: tf.Tensor, segments: int, count: int) -> tf.Tensor:
    """For each of `[batch, points, channels]`, the `count` nearest outside its own segment.

    Returns their indices, `[batch, points, count]`. The points come segment after segment.
    """
    total = points.shape[1]
    values = tf.stop_gradient(tf.cast(points, tf.float32))
    # Half of minus the squared distance, less the term that a whole row shares.
    closeness = tf.matmul(values, values, transpose_b=True)
    closeness -= tf.reduce_sum(tf.square(values), axis=-1)[:, tf.newaxis] / 2
    segment = tf.range(total) // (total // segments)
    closeness = tf.where(segment[:, tf.newaxis] == segment, tf.float32.min, closeness)
    return tf.math.top_k(closeness, count).indices


def resize(maps: tf.Tensor, sizes: tuple[int, ...]) -> tf.Tensor:
    """Bilinear as in TensorFlow 1, without half-pixel centres. XLA has no gradient for its op."""
    for axis, size in enumerate(sizes, start=1):
        old = maps.shape[axis]
        if size == old:
            continue
        below, remainder = np.divmod(np.arange(size, dtype=np.int32) * old, size)
        resized = tf.gather(maps, below, axis=axis)
        if remainder.any():
            above = tf.gather(maps, np.minimum(below + 1, old - 1), axis=axis)
            share = (remainder / size).reshape(-1, *[1] * (3 - axis))
            resized += tf.constant(share, maps.dtype) * (above - resized)
        maps = resized
    return maps


def _positions(*sizes: int) -> NDArray[np.float64]:
    """`[points, 3]`: each point's segment, bin and frame, as shares from 0 up to 1."""
    return np.indices(sizes).reshape(len(sizes), -1).T / sizes
