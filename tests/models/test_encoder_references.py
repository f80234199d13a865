"""Encoders against NumPy statements of their networks, in PyTorch's channels-first layout."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from tfspk.config import load_params
from tfspk.models.encoders import build_encoder
from tfspk.models.weights import named_weights


class Reference:
    """An encoder with random weights, and NumPy layers that read them. Time is the last axis."""

    def __init__(self, **options):
        keras.utils.set_random_seed(0)
        self.encoder = build_encoder(load_params({"encoder": options}).encoder)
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

    def norm(self, name, x):
        gamma, beta, mean, variance = (
            self.weights[f"{name}/{part}"]
            for part in ("gamma", "beta", "moving_mean", "moving_variance")
        )
        return ((x.T - mean) / np.sqrt(variance + 1e-5) * gamma + beta).T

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
