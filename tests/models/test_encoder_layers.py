"""The 2-D convolution, the Transformer's parts and the semi-orthogonal constraint."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from tfspk.models.encoders.redimnet import FrameAttention, gelu
from tfspk.models.encoders.tdnn import SemiOrthogonalConv1D, semi_orthogonal_step
from tfspk.models.layers import context
from tfspk.models.layers.conv2d import Conv2D
from tfspk.models.layers.norm import LayerNorm


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("size", [(3, 3), (1, 1), (7, 1)])
@pytest.mark.parametrize("strides", [(1, 1), (2, 2), (1, 2)])
@pytest.mark.parametrize(("groups", "filters"), [(1, 5), (2, 6), (3, 3), (6, 6), (6, 12)])
def test_conv2d_is_pytorchs_convolution(size, strides, groups, filters):
    maps = normal(2, 8, 5, 6)
    layer = Conv2D(filters, size, strides=strides, groups=groups)
    found = layer(maps)
    padded = np.pad(maps, [(0, 0), *[(taps // 2,) * 2 for taps in size], (0, 0)])
    windows = sliding_window_view(padded, size, axis=(1, 2))[:, :: strides[0], :: strides[1]]
    pairs = zip(
        np.split(windows, groups, 3), np.split(layer.kernel.numpy(), groups, 3), strict=True
    )
    expected = np.concatenate([np.einsum("ntfiab,abio->ntfo", *pair) for pair in pairs], axis=-1)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(layer(maps[:1]), expected[:1], atol=1e-5)
    assert layer.output_lengths(8) == found.shape[1]


@pytest.mark.parametrize("bins", [1, 2, 3, 6])
@pytest.mark.parametrize("stride", [1, 2])
def test_conv2d_never_hands_the_op_a_batch_of_one(bins, stride, monkeypatch):
    """oneDNN may run that with its reference kernel."""
    maps, layer = normal(2, 4, bins, 3), Conv2D(5, strides=(1, stride))
    expected, batches, convolve = layer(maps)[:1], [], tf.nn.conv2d

    def watched(inputs, *rest):
        batches.append(len(inputs))
        return convolve(inputs, *rest)

    monkeypatch.setattr(tf.nn, "conv2d", watched)
    with context.using(portable=True):
        np.testing.assert_allclose(layer(maps[:1]), expected, atol=1e-5)
    assert batches == [2]


def test_gelu_is_the_tanh_form():
    values = tf.linspace(-8.0, 8.0, 101)
    np.testing.assert_allclose(gelu(values), tf.nn.gelu(values, approximate=True), atol=1e-5)


def test_layer_norm_is_keras_s():
    values = 3 * normal(2, 4, 6) + 1
    expected = keras.layers.LayerNormalization(epsilon=1e-6)(values)
    np.testing.assert_allclose(LayerNorm()(values), expected, atol=1e-5)


def test_attention_reads_the_real_frames_head_by_head():
    frames, layer = normal(1, 7, 6), FrameAttention(6, 2)
    found = layer(frames, tf.constant([5]))[0, :5]
    parts = [np.split(frames[0, :5] @ dense.kernel.numpy()[0], 2, 1) for dense in layer.projections]
    heads = [softmax(q @ k.T / np.sqrt(3), axis=1) @ v for q, k, v in zip(*parts, strict=True)]
    np.testing.assert_allclose(found, np.hstack(heads) @ layer.merge.kernel.numpy()[0], atol=1e-5)


def with_singular_values(values):
    left, _, right = np.linalg.svd(normal(len(values), 12), full_matrices=False)
    return ((left * values) @ right).astype(np.float32)


@pytest.mark.parametrize(("largest", "speed"), [(1.05, 1 / 8), (1.25, 1 / 16), (3.0, 1 / 32)])
def test_the_step_slows_down_far_from_the_goal(largest, speed):
    values = np.array([largest, 1, 1, 1])
    scale = np.sum(values**4) / np.sum(values**2)
    expected = with_singular_values(values - 4 * speed / scale * (values**2 - scale) * values)
    matrix = with_singular_values(values)
    np.testing.assert_allclose(semi_orthogonal_step(matrix), expected, atol=1e-5)
    np.testing.assert_allclose(semi_orthogonal_step(matrix.T), expected.T, atol=1e-5)


def test_the_step_leaves_a_zero_matrix_alone():
    assert not semi_orthogonal_step(tf.zeros([3, 5])).numpy().any()


def constrained_layer(filters=4, every=1, precision="float32"):
    earlier = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        layer = SemiOrthogonalConv1D(filters, 2, every=every, name="factor")
    finally:
        keras.config.set_dtype_policy(earlier)
    layer(normal(1, 5, 6))
    layer.conv.kernel.assign(normal(*layer.conv.kernel.shape))
    return layer


@pytest.mark.parametrize("filters", [4, 20])
def test_training_converges_on_the_nearest_semi_orthogonal_kernel(filters):
    layer = constrained_layer(filters, precision="mixed_bfloat16")
    kernel = layer.conv.kernel
    left, _, right = np.linalg.svd(kernel.numpy().reshape(12, -1), full_matrices=False)
    step = tf.function(lambda: layer(tf.ones([1, 5, 6]), training=True), autograph=False)
    for _ in range(60):
        step()
    matrix = kernel.numpy().reshape(12, -1)
    # Far closer than bfloat16 could hold.
    np.testing.assert_allclose(matrix / np.linalg.norm(matrix, 2), left @ right, atol=1e-5)


@pytest.mark.parametrize(
    ("every", "step", "training", "trainable", "moves"),
    [
        (4, 8, True, True, True),
        (4, 9, True, True, False),
        (0, 0, True, True, False),
        (4, 8, False, True, False),
        (4, 8, True, False, False),
    ],
)
def test_when_the_constraint_applies(every, step, training, trainable, moves):
    layer, frames = constrained_layer(every=every), normal(1, 5, 6)
    layer.trainable = trainable
    kernel, before, expected = layer.conv.kernel, layer.conv.kernel.numpy(), layer(frames)
    state = [(kernel, tf.constant(before))]
    with keras.StatelessScope(state) as scope, context.using(step=tf.constant(step, tf.int64)):
        np.testing.assert_array_equal(layer(frames, training=training), expected)
    assert (not np.array_equal(scope.get_current_value(kernel), before)) == moves
    np.testing.assert_array_equal(kernel.numpy(), before)


def test_low_rank_factors_are_not_constrained():
    with context.using(ranks={"conv": 2}):
        layer = constrained_layer()
    before = layer.conv.kernel.numpy()
    layer(normal(1, 5, 6), training=True)
    assert before.shape == (2, 6, 2)
    np.testing.assert_array_equal(layer.conv.kernel.numpy(), before)
