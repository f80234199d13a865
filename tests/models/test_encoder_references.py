"""Encoders against NumPy statements of their networks, in PyTorch's channels-first layout."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from tfspk.config import load_params
from tfspk.config.registry import build_part
from tfspk.models.weights import named_weights


class Reference:
    """An encoder with random weights, and NumPy layers that read them. Time is the last axis."""

    def __init__(self, **options):
        keras.utils.set_random_seed(0)
        self.encoder = build_part(load_params({"encoder": options}).encoder)
        self.encoder(tf.zeros([1, 1, 14]))
        rng = np.random.default_rng(0)
        self.features = rng.normal(size=(14, 22)).astype(np.float32)
        self.weights = {}
        for path, weight in named_weights(self.encoder).items():
            weight.assign(weight.numpy() + rng.uniform(-0.1, 0.2, weight.shape))
            self.weights[path.removeprefix("encoder/")] = weight.numpy().astype(np.float64)

    def check(self, expected):
        found = self.encoder(tf.constant(self.features.T[np.newaxis])).frames[0]
        assert np.std(expected) > 0.01
        np.testing.assert_allclose(found, expected.T, rtol=1e-4, atol=1e-4)

    def conv1d(self, name, x, dilation=1, stride=1):
        kernel = self.weights[f"{name}/kernel"]
        reach = (len(kernel) - 1) * dilation
        x = np.pad(x, [(0, 0), (reach // 2, reach - reach // 2)])
        windows = sliding_window_view(x, reach + 1, axis=1)[:, ::stride, ::dilation]
        return (np.einsum("itk,kio->to", windows, kernel) + self.weights.get(f"{name}/bias", 0)).T

    def norm(self, name, x, epsilon=1e-5):
        gamma, beta, mean, variance = (
            self.weights[f"{name}/{part}"]
            for part in ("gamma", "beta", "moving_mean", "moving_variance")
        )
        return ((x.T - mean) / np.sqrt(variance + epsilon) * gamma + beta).T

    def normed_conv2d(self, name, x, strides=(1, 1)):
        """On `[channels, bins, frames]`."""
        kernel = self.weights[f"{name}/conv/kernel"]
        x = np.pad(x, [(0, 0), *[(len(kernel) // 2,) * 2] * 2])
        windows = sliding_window_view(x, kernel.shape[:2], axis=(1, 2))
        windows = windows[:, :: strides[0], :: strides[1]]
        return self.norm(f"{name}/bn", np.einsum("iftab,baio->oft", windows, kernel))

    def basic_block(self, name, x, strides=(1, 1)):
        y = relu(self.normed_conv2d(f"{name}/first", x, strides))
        skip = x if strides == (1, 1) else self.normed_conv2d(f"{name}/shortcut", x, strides)
        return relu(self.normed_conv2d(f"{name}/second", y) + skip)

    def gate(self, name, x):
        return expit(self.conv1d(f"{name}/excite", relu(self.conv1d(f"{name}/squeeze", x))))


def relu(x):
    return np.maximum(x, 0)


def test_restdnn():
    net = Reference(type="restdnn", channels=6, output_channels=5, dilations=[2, 3])

    def unit(name, x, dilation=1):
        return net.norm(f"{name}/bn", relu(net.conv1d(f"{name}/conv", x, dilation)))

    levels = [unit("stem", net.features)]
    for block, dilation in [("block1", 2), ("block2", 3)]:
        branch = unit(f"{block}/unit", levels[-1], dilation)
        gains = net.gate(f"{block}/gate", branch.mean(axis=1, keepdims=True))
        levels.append(levels[-1] + gains * branch)
    net.check(relu(net.conv1d("aggregate", np.concatenate(levels[1:]))))


def test_resnet():
    net = Reference(type="resnet", channels=3, blocks=[1, 2, 1])
    x = relu(net.normed_conv2d("stem", net.features[np.newaxis]))
    for name, stride in [("1_block1", 1), ("2_block1", 2), ("2_block2", 1), ("3_block1", 2)]:
        x = net.basic_block(f"stage{name}", x, (stride, stride))
    net.check(x.reshape(-1, x.shape[-1]))


def test_ecapa():
    net = Reference(type="ecapa", channels=12, groups=3, output_channels=8, dilations=[2, 3])

    def unit(name, x, dilation=1):
        return net.norm(f"{name}/bn", relu(net.conv1d(f"{name}/conv", x, dilation)))

    x, levels = unit("stem", net.features), []
    for block, dilation in [("block1", 2), ("block2", 3)]:
        first, second, third = np.split(unit(f"{block}/before", x), 3)
        first = unit(f"{block}/group1", first, dilation)
        second = unit(f"{block}/group2", first + second, dilation)
        y = unit(f"{block}/after", np.concatenate([first, second, third]))
        x = x + y * net.gate(f"{block}/gate", y.mean(axis=1, keepdims=True))
        levels.append(x)
    net.check(relu(net.conv1d("aggregate", np.concatenate(levels))))


def test_tdnnf_has_linear_bottlenecks_and_skips():
    widths = {"input_channels": 6, "channels": 8, "bottleneck": 3, "output_channels": 5}
    net = Reference(type="tdnnf", kernels=[2, 1, 2], dilations=[2, 1, 3], skips=[[2, 4]], **widths)

    def layer(name, x, dilation=1):
        return relu(net.norm(f"{name}/bn", net.conv1d(f"{name}/conv", x, dilation)))

    early = net.conv1d("bottleneck2/conv", layer("layer1", net.features))
    x = layer("layer3", net.conv1d("bottleneck3/conv", layer("layer2", early, 2)))
    x = layer("layer4", net.conv1d("bottleneck4/conv", np.concatenate([x, early])), 3)
    net.check(layer("layer5", x))


@pytest.mark.parametrize("segment", [4, 100])
def test_campplus(segment):
    widths = {"head_channels": 3, "channels": 8, "growth": 2}
    net = Reference(type="campplus", layers=[2], dilations=[2], segment_frames=segment, **widths)
    x = relu(net.normed_conv2d("head/first", net.features[np.newaxis]))
    for number, stride in enumerate([2, 1, 2, 1], start=1):
        x = net.basic_block(f"head/block{number}", x, (stride, 1))
    x = relu(net.normed_conv2d("head/last", x, (2, 1))).reshape(-1, x.shape[-1])
    x = relu(net.norm("stem/bn", net.conv1d("stem/conv", x, stride=2)))
    for name in ("block1/layer1", "block1/layer2"):
        y = net.conv1d(f"{name}/bottleneck", relu(net.norm(f"{name}/input_bn", x)))
        y = relu(net.norm(f"{name}/bn", y))
        starts = np.arange(y.shape[1]) // segment * segment
        local = np.stack([y[:, start : start + segment].mean(axis=1) for start in starts], axis=1)
        gains = net.gate(f"{name}/gate", local + y.mean(axis=1, keepdims=True))
        x = np.concatenate([x, net.conv1d(f"{name}/conv", y, 2) * gains])
    x = net.conv1d("block1/transition", relu(net.norm("block1/bn", x)))
    net.check(relu(net.norm("bn", x)))


def same_conv(net, name, x):
    """TensorFlow's own 'same' padding, which puts the odd zero at the end."""
    kernel = net.weights[f"{name}/kernel"]
    return tf.nn.conv1d(x.T[np.newaxis], kernel, 1, "SAME")[0].numpy().T


@pytest.mark.parametrize("norm", ["instance", "layer", "batch", "none"])
def test_cbhg(norm):
    net = Reference(type="cbhg", units=5, banks=4, highways=2, norm=norm)

    def convolution(name, x):
        x = same_conv(net, f"{name}/conv", x)
        if norm == "batch":
            x = net.norm(f"{name}/bn", x, epsilon=1e-3)
        elif norm != "none":
            over = {"axis": 1 if norm == "instance" else 0, "keepdims": True}
            x = (x - x.mean(**over)) / np.sqrt(x.var(**over) + 1e-8)
            x = (x.T * net.weights[f"{name}/norm/gamma"] + net.weights[f"{name}/norm/beta"]).T
        return relu(x)

    x = relu(net.conv1d("prenet", net.features))
    bank = np.concatenate([convolution(f"bank{width}", x) for width in (1, 2, 3, 4)])
    pooled = np.column_stack([bank[:, time : time + 2].max(axis=1) for time in range(22)])
    x = x + same_conv(net, "projection2", convolution("projection1", pooled))
    for name in ("highway1", "highway2"):
        gate = expit(net.conv1d(f"{name}/gate", x) - 1)
        x = gate * relu(net.conv1d(f"{name}/transform", x)) + (1 - gate) * x
    states, (u_reset, u_keep, u_new) = [np.zeros(5)], np.hsplit(net.weights["gru/kernel"], 3)
    for frame in net.conv1d("gru/inputs", x).T:
        (reset, keep, new), h = np.split(frame, 3), states[-1]
        reset, keep = expit(reset + h @ u_reset + 1), expit(keep + h @ u_keep + 1)
        states.append(keep * h + (1 - keep) * np.tanh(new + (reset * h) @ u_new))
    net.check(np.column_stack(states[1:]))


def test_lstm_with_peepholes():
    net = Reference(type="lstm", units=3, layers=2, bidirectional=True, peepholes=True)

    def lstm(name, x):
        h, c, outputs = np.zeros(3), np.zeros(3), []
        p_i, p_f, p_o = net.weights[f"{name}/peepholes"]
        for frame in net.conv1d(f"{name}/inputs", x).T:
            i, f, g, o = np.split(frame + h @ net.weights[f"{name}/kernel"], 4)
            c = expit(f + 1 + p_f * c) * c + expit(i + p_i * c) * np.tanh(g)
            h = expit(o + p_o * c) * np.tanh(c)
            outputs.append(h)
        return np.column_stack(outputs)

    x = np.tanh(net.conv1d("projection", net.features))
    for layer in ("layer1", "layer2"):
        backward = lstm(f"{layer}/backward", x[:, ::-1])[:, ::-1]
        x = np.concatenate([lstm(f"{layer}/forward", x), backward])
    net.check(x)
