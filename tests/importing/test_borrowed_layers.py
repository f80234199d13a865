"""The options that the imported networks need, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from tfspk.base.errors import UserError
from tfspk.config import encoders, load_params, poolings
from tfspk.config.frontends import FeatureSteps, Mel, Vad
from tfspk.config.registry import build_part
from tfspk.models.frontends import FeatureProcessing, build_frontend


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("frames", "starts"), [(3, [0]), (11, [0]), (12, [0, 5]), (21, [0, 5, 10])]
)
def test_dvector_reads_windows_that_are_over_three_quarters_full(frames, starts):
    encoder = build_part(encoders.Dvector(units=4, layers=2, output_channels=9, window=8, hop=5))
    features = noise(frames, 3)
    encoder(features[None])
    encoder.weights[-1].assign(np.linspace(-1, 1, 9))  # The ReLU cuts some channels, never all.
    found = encoder(features[None]).frames[0]
    weights = [weight.numpy() for weight in encoder.weights]

    def embed(values):
        for kernel, recurrent, bias in (weights[:3], weights[3:6]):
            hidden, cell, outputs = np.zeros(4), np.zeros(4), []
            for frame in values:
                admit, keep, new, emit = np.split(frame @ kernel + hidden @ recurrent + bias, 4)
                cell = expit(keep) * cell + expit(admit) * np.tanh(new)
                hidden = expit(emit) * np.tanh(cell)
                outputs.append(hidden)
            values = outputs
        vector = np.maximum(hidden @ weights[6][0] + weights[7], 0)
        return vector / np.linalg.norm(vector)

    padded = np.pad(features, [(0, 8), (0, 0)])
    np.testing.assert_allclose(found, [embed(padded[i : i + 8]) for i in starts], atol=1e-4)


def test_unbiased_statistics_count_real_frames_only():
    frames, pooling = noise(2, 6, 3), build_part(poolings.Statistics(unbiased=True))
    found = pooling(frames, tf.constant([4, 1]))
    np.testing.assert_allclose(found[0, 3:], frames[0, :4].std(axis=0, ddof=1), rtol=1e-5)
    np.testing.assert_allclose(found[1, 3:], 0, atol=1e-3)


def test_only_quiet_waveforms_are_raised():
    sound = noise(2000)
    sound /= np.sqrt(np.mean(sound[:1600] ** 2))
    lengths = tf.constant([1600] * 3)
    raised, _ = build_frontend(Mel(scale="linear", min_level_db=-20))(
        np.outer(np.float32([0.001, 0.5, 0]), sound), lengths
    )
    expected, _ = build_frontend(Mel(scale="linear"))(
        np.outer(np.float32([0.1, 0.5, 0]), sound), lengths
    )
    np.testing.assert_allclose(raised, expected, rtol=1e-3)


def test_the_detector_can_sum_linear_bands():
    vad = Vad(energy_threshold=0, energy_mean_scale=0, frames_context=0, energy="sum")
    bands = np.float32([[[0.1, 2], [0, 0], [0.6, 0.6], [0.9, 0]]])
    kept, count = FeatureProcessing(FeatureSteps(normalize="none", vad=vad))(bands)
    np.testing.assert_array_equal(kept[0, : count[0]], bands[0, [0, 2]])
    with pytest.raises(UserError, match=r"frontend\.scale linear"):
        load_params({"frontend": {"type": "mel"}, "features": {"vad": {"energy": "sum"}}})
