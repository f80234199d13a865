"""The forms that are fastest on a CPU against those that a GPU gets, run here on the CPU."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfspk.config import load_params
from tfspk.config.registry import build_part
from tfspk.models.layers import BatchNorm, Conv1D, context
from tfspk.models.layers.conv import winograd_convolution
from tfspk.models.layers.dropout import random_like
from tfspk.models.poolings import weighted_statistics


def normal(*shape):
    return tf.random.stateless_normal(shape, [0, sum(shape)])


def outputs_and_gradients(function, *watched):
    with tf.GradientTape() as tape:
        tape.watch(watched)
        outputs = function(*watched)
        loss = tf.reduce_sum(tf.sin(outputs))
    return [outputs, *tape.gradient(loss, watched)]


def assert_agree(found, expected):
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-4 * max(1, np.abs(other).max()))


def operations(function, *inputs):
    graph = tf.function(function, autograph=False).get_concrete_function(*inputs).graph
    return [op.type for op in graph.get_operations()]


@pytest.mark.parametrize("dilation", [1, 2, 3])
def test_winograd_equals_the_convolution_op_at_every_remainder(dilation):
    def plain(inputs, kernel):
        """With zeros between the taps: a CPU has no gradient for the op's own dilation."""
        spread = tf.scatter_nd([[0], [dilation], [2 * dilation]], kernel, [2 * dilation + 1, 5, 4])
        return tf.nn.conv1d(inputs, spread, 1, "VALID")

    kernel = normal(3, 5, 4)
    any_length = tf.function(
        lambda *both: outputs_and_gradients(lambda *x: winograd_convolution(*x, dilation), *both),
        input_signature=[tf.TensorSpec([2, None, 5]), tf.TensorSpec(kernel.shape)],
        autograph=False,
    )
    for frames in range(2 * dilation + 1, 6 * dilation + 3):
        inputs = normal(2, frames, 5)
        expected = outputs_and_gradients(plain, inputs, kernel)
        assert_agree(any_length(inputs, kernel), expected)


def test_the_device_and_the_compiler_choose_the_convolution(monkeypatch):
    layer, inputs = Conv1D(128, 3), normal(2, 9, 128)
    layer(inputs)

    def products_and_convolutions(compiled):
        with context.using(compiled=compiled):
            found = operations(layer, inputs)
        return found.count("MatMul"), found.count("Conv2D")

    assert products_and_convolutions(compiled=False) == (1, 0)
    assert products_and_convolutions(compiled=True) == (6, 0)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    assert products_and_convolutions(compiled=True) == (0, 1)
    with context.using(portable=True):
        assert products_and_convolutions(compiled=False) == (1, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"type": "tdnn", "channels": 128, "output_channels": 8, "kernels": [5, 3, 3]}
        | {"dilations": [1, 2, 3]},
        {"type": "ecapa", "channels": 8, "groups": 2, "output_channels": 8, "dilations": [2]},
        {"type": "restdnn", "channels": 128, "output_channels": 8, "dilations": [2]},
        {"type": "lstm", "units": 6, "bidirectional": True, "projection": False, "dropout": 0},
    ],
    ids=lambda options: options["type"],
)
@pytest.mark.slow
def test_the_same_weights_give_the_same_outputs_and_gradients_on_either_path(options, monkeypatch):
    keras.utils.set_random_seed(0)
    encoder, features = build_part(load_params({"encoder": options}).encoder), normal(3, 21, 7)
    encoder(features)
    weights = [weight.value for weight in encoder.trainable_weights]

    def training_pass(features):
        def frames(features, *_):
            with keras.StatelessScope(), context.using(compiled=True):
                return encoder(features, training=True).frames

        return outputs_and_gradients(frames, features, *weights)

    def compiled_afresh():
        return tf.function(lambda: training_pass(features), jit_compile=True, autograph=False)()

    on_a_cpu = compiled_afresh()
    monkeypatch.setattr(context, "gpu_kernels", lambda: True)
    assert_agree(on_a_cpu, compiled_afresh())


def test_weighted_statistics_are_the_same_in_one_pass_as_in_two():
    def pooled(compiled):
        def statistics(frames, scores):
            with context.using(compiled=compiled):
                return tf.concat(weighted_statistics(frames, tf.exp(scores)), axis=-1)

        return outputs_and_gradients(statistics, normal(3, 20, 4) + 2, normal(3, 20, 1))

    assert_agree(pooled(compiled=True), pooled(compiled=False))


@pytest.mark.parametrize(("shape", "offset"), [((4, 50, 3), 10), ((16, 3), 300)])
def test_batch_statistics_survive_a_large_mean(shape, offset):
    values = normal(*shape) + offset
    rows = values.numpy().astype(np.float64).reshape(-1, 3)
    expected = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    found = BatchNorm()(values, training=True)
    np.testing.assert_allclose(found, expected.reshape(shape), atol=1e-3)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("shape", [(2, 5, 3), (2, 5, 4, 3)])
def test_fused_or_not_batch_normalisation_is_that_of_keras(shape, compiled):
    def trained_once(layer):
        layer.build(shape)
        layer.gamma.assign([0.5, -1.0, 2.0])
        watched = normal(*shape) * 3 + 1, layer.gamma.value, layer.beta.value
        found = outputs_and_gradients(lambda x, *_: layer(x, training=True), *watched)
        return [*found, layer.moving_mean.value, layer.moving_variance.value]

    expected = trained_once(keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5))
    with context.using(compiled=compiled):
        assert_agree(trained_once(BatchNorm()), expected)


@pytest.mark.parametrize("kind", ["uniform", "normal"])
def test_a_gpu_draws_what_tensorflows_generator_does_with_no_loop(kind, monkeypatch):
    keys = tf.constant(np.random.default_rng(0).integers(-(2**63), 2**63 - 1, (5, 2)))

    def drawn(inputs):
        with context.using(keys=keys):
            return random_like(inputs, kind, "some/layer")

    from_tensorflow = drawn(tf.zeros([5, 37, 3]))
    monkeypatch.setattr(context, "gpu_kernels", lambda: True)
    np.testing.assert_allclose(drawn(tf.zeros([5, 37, 3])), from_tensorflow, atol=1e-5)
    found = operations(drawn, tf.TensorSpec([5, None, 3]))
    assert not {"While", "StatelessWhile"} & set(found)
    assert sum(kind != "Const" for kind in found) < 250


@pytest.mark.parametrize("compiled", [False, True])
def test_an_lstm_on_a_gpu_asks_for_cudnn_unless_it_is_compiled(compiled, monkeypatch):
    encoder = build_part(load_params({"encoder": {"type": "lstm", "dropout": 0}}).encoder)
    encoder(features := normal(2, 9, 7))
    monkeypatch.setattr(context, "gpu_kernels", lambda: True)
    monkeypatch.setattr("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: True)
    with context.using(compiled=compiled):
        found = operations(lambda x: encoder(x, training=True).frames, features)
    assert found.count("CudnnRNNV3") == (0 if compiled else 2)
