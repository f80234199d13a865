"""The segment ResNet and its neighbour modules, against their formulas in NumPy."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from tests.tensorpack_resnet import last_maps, random_resnet, relu
from tfspk.base.errors import UserError
from tfspk.config import encoders, load_params
from tfspk.config.encoders import Senot
from tfspk.config.inputs import Inputs
from tfspk.config.registry import build_part
from tfspk.models.encoders.neighbours import AtresnModule, SenotModule, resize
from tfspk.models.encoders.senot import segment_starts
from tfspk.models.layers import context
from tfspk.models.speaker import build_model
from tfspk.models.weights import named_weights
from tfspk.training.initial_model import open_initial_model

SEGMENTS, NEIGHBOURS, CHANNELS = 3, 2, 8


def tf1_resize(maps, sizes):
    return tf.compat.v1.image.resize_bilinear(maps, sizes).numpy()


def module_formula(weights, maps, attends):
    """One clip's `[segments, bins, frames, channels]`, point by point."""

    def norm(name, values):
        gamma, beta, mean, variance = (
            weights[f"{name}bn/{part}"]
            for part in ("gamma", "beta", "moving_mean", "moving_variance")
        )
        return gamma * (values - mean) / np.sqrt(variance + 1e-5) + beta

    def dense(name, values):
        return values @ weights[f"{name}/kernel"][0] + weights.get(f"{name}/bias", 0)

    def layer(name, values):
        return relu(norm(f"{name}/", dense(f"{name}/linear", values)))

    kernel = np.vstack([weights[f"pair/{part}/kernel"][0] for part in ("position", "own", "other")])
    places, result = list(np.ndindex(maps.shape[:3])), np.zeros(maps.shape)
    for i in places:
        others = [j for j in places if j[0] != i[0]]
        pairs = []
        for j in sorted(others, key=lambda j: np.linalg.norm(maps[j] - maps[i]))[:NEIGHBOURS]:
            p_i, p_j = np.divide([i, j], maps.shape[:3])
            where = p_j - p_i
            if attends:
                where = layer("position", np.hstack([where.sum(), where, p_i, p_j]))
            pair = np.hstack([where, maps[i], maps[j]]) @ kernel + weights["pair/own/bias"]
            pairs.append(layer("hidden", relu(norm("pair/", pair))))
        summary = np.max(pairs, axis=0)
        if attends:
            attention = softmax(dense("scores", np.array(pairs)), axis=0)
            summary = layer("attended", (attention * pairs).sum(axis=0))
        result[i] = norm("", dense("widen", summary))
    return result


@pytest.mark.parametrize(("halved", "grid"), [(False, (3, 2)), (True, (7, 4))])
@pytest.mark.parametrize("kind", [SenotModule, AtresnModule])
def test_a_module_starts_silent_and_follows_its_formula(kind, halved, grid):
    keras.utils.set_random_seed(0)
    random, module = np.random.default_rng(0), kind(CHANNELS, SEGMENTS, NEIGHBOURS, halved)
    maps = random.normal(size=(2 * SEGMENTS, *grid, CHANNELS)).astype(np.float32)
    assert not module(maps).numpy().any()
    for weight in module.weights:
        weight.assign(weight.numpy() + random.uniform(-0.2, 0.5, weight.shape))
    weights = {weight.path.partition("/")[2]: weight.numpy() for weight in module.weights}
    clips = np.split(tf1_resize(maps, (3, 2)), 2)
    expected = np.vstack([module_formula(weights, clip, kind is AtresnModule) for clip in clips])
    assert expected.std(axis=(0, 1, 2)).mean() > 1e-2
    np.testing.assert_allclose(module(maps), tf1_resize(expected, grid), atol=1e-4)


@pytest.mark.parametrize("sizes", [(4, 2), (3, 1), (16, 10), (17, 5)])
def test_resizing_is_tensorflow_1s(sizes):
    maps = np.random.default_rng(0).normal(size=(2, 8, 5, 3)).astype(np.float32)
    np.testing.assert_allclose(resize(maps, sizes), tf1_resize(maps, sizes), atol=1e-5)


@pytest.mark.parametrize("pre_activation", [False, True])
def test_a_warm_started_network_is_the_2d_resnet_on_each_segment(pre_activation, tmp_path):
    blocks, (segments, mels, frames, signals) = (2, 2, 1), (2, 12, 10, 3)
    arrays = random_resnet(4, blocks, signals, pre_activation)
    np.savez(tmp_path / "resnet.npz", **arrays)
    options = encoders.Senot(
        segments, frames, 4, blocks, pre_activation=pre_activation, neighbours=1
    )
    encoder = build_part(options)
    encoder.signals = signals
    stored = np.random.default_rng(1).normal(size=(segments, mels, frames, signals))
    features = stored.transpose(0, 2, 3, 1).reshape(1, segments * frames, -1).astype(np.float32)
    encoder(features)
    own, given = named_weights(encoder), open_initial_model(tmp_path / "resnet.npz").arrays
    assert given.keys() - own.keys() == {"linear/W", "linear/b"}
    assert all("/neighbours/" in name or name.endswith("bias") for name in own.keys() - given)
    for name in own.keys() & given:
        own[name].assign(given[name])
    expected = [last_maps(arrays, blocks, segment).mean(axis=(0, 1)) for segment in stored]
    np.testing.assert_allclose(encoder(features).frames[0], expected, atol=1e-4)


@pytest.mark.slow
def test_the_default_network_has_the_specified_weights():
    encoder = build_part(encoders.Senot())
    encoder.signals = 3
    frames = tf.function(lambda x: encoder(x).frames).get_concrete_function(tf.zeros([1, 469, 384]))
    assert frames.output_shapes == [1, 8, 512]

    def layer(inputs, outputs):
        return (inputs + 3) * outputs  # With a bias, a gain and an offset.

    expected = layer(27, 64) + 4 * layer(9 * 64, 64)
    expected += sum(
        layer(9 * c // 2, c) + 3 * layer(9 * c, c) + layer(c // 2, c) for c in (128, 256, 512)
    )
    expected += 2 * sum(
        layer(2 * c + 3, c // 4) + layer(c // 4, c // 2) + layer(c // 2, c) for c in (128, 256)
    )
    assert sum(math.prod(weight.shape) for weight in encoder.trainable_weights) == expected


def starts(lengths, keys=None, segments=8):
    with context.using(keys=None if keys is None else tf.constant(keys, tf.int64)):
        options = encoders.Senot(segments, neighbour_module="none")
        return segment_starts(tf.constant(lengths), options, keys is not None).numpy()


def test_segments_are_spread_evenly_and_stored_ones_stay_whole():
    audio, shortest, stored, sixteen = starts([469, 80, 640, 1280])
    assert audio.tolist() == list(range(0, 8 * 55, 55)) and not shortest.any()
    assert stored.tolist() == list(range(0, 640, 80))
    assert (sixteen / 80).tolist() == [0, 2, 4, 6, 9, 11, 13, 15]
    assert starts([100], segments=1).tolist() == [[10]]


def test_training_moves_segments_by_each_clips_own_key():
    keys = np.arange(200).reshape(100, 2)
    moved = starts([469] * 100, keys)
    shifts = moved - starts([469])
    assert (moved.min(), moved.max()) == (0, 469 - 80)
    assert 25 <= shifts.max() <= 28 and -28 <= shifts.min() <= -25
    assert len(np.unique(moved, axis=0)) == 100
    np.testing.assert_array_equal(starts([640, 469], keys[6:8]), [starts([640])[0], moved[7]])


def test_the_views_are_the_specified_ones():
    eight, sixteen = list(range(8)), list(range(16))
    five = [sixteen[::2], sixteen[1::2], sixteen[:8], sixteen[8:], sixteen[4:12]]
    expected = {
        1: (8, [eight]),
        2: (8, [eight, eight[::-1]]),
        5: (16, five),
        10: (16, five + [view[::-1] for view in five]),
    }
    for views, cuts_and_table in expected.items():
        assert Senot(segments=8).choose_views(views) == cuts_and_table


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"encoder.neighbours": 1121}, "^encoder.neighbours is 1121, but group 1 has only 1120 "),
        ({"features.selected_dim": 40}, "^features.selected_dim keeps the leading features"),
    ],
)
def test_impossible_shapes_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        build_model(load_params("senot", overrides), Inputs(channels=2))
