import numpy as np
import pytest
import scipy.fft
import tensorflow as tf

from tests.tiny import TINY, cosine
from tests.training.harness import assembled, take_steps, weights_of
from tfspk.base.errors import UserError
from tfspk.config import load_params
from tfspk.models.speaker import build_model, in_form
from tfspk.models.weights import named_weights

FEATURES = np.random.default_rng(0).normal(3, 2, (2, 20, 80)).astype(np.float32)
PAIR = {"features.normalize": "none", "features.ensemble": ["plain", "centered"]}


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("plain", FEATURES[0, :12]),
        ("centered", FEATURES[0, :12] - FEATURES[0, :12].mean(axis=0)),
        ("envelope", scipy.fft.dct(FEATURES[0, :12], norm="ortho")[:, :18]),
        ("low", FEATURES[0, :12, :44]),
    ],
)
def test_each_form_of_a_padded_clip(form, expected):
    found = in_form(form, tf.constant(FEATURES), tf.constant([12, 20]))
    np.testing.assert_allclose(found[0, :12], expected, atol=1e-4)


def test_the_score_is_the_mean_of_the_scores_of_its_members_on_their_own():
    features, pair = FEATURES[..., :16], build_model(load_params(TINY, PAIR))
    weights, scores = named_weights(pair), []
    for prefix, normalize in [("", "none"), ("member2/", "utterance")]:
        alone = build_model(load_params(TINY, {"features.normalize": normalize}))
        for name, weight in named_weights(alone).items():
            weight.assign(weights.pop(prefix + name))
        scores.append(cosine(*alone(features).vectors["output"].numpy()))
    first, second = pair(features).vectors["output"].numpy()
    assert not weights
    assert abs(scores[0] - scores[1]) > 0.01
    assert (first.shape, first @ second) == ((16,), pytest.approx(np.mean(scores), abs=1e-5))


@pytest.mark.parametrize(
    ("objective", "replicas"),
    [({}, 1), ({"objective.type": "ge2e", "data.segments_per_speaker": 2}, 2)],
    ids=["classes", "metric"],
)
@pytest.mark.slow
def test_a_member_learns_from_its_own_loss_alone(voices, objective, replicas):
    options = {"optimizer.type": "sgd", "optimizer.momentum": 0, **objective}
    alone = assembled(voices, options | {"features.normalize": "none"}, replicas)
    pair = assembled(voices, options | PAIR, replicas)
    before = weights_of(pair)
    for name, weight in alone.task.weights.items():
        weight.assign(before[name])
    take_steps(alone, 1, rate=0.1)
    take_steps(pair, 1, rate=0.2)  # Its loss is half of the mean.
    found = weights_of(pair)
    for name, expected in weights_of(alone).items():
        if not name.startswith("objective/"):
            np.testing.assert_allclose(found[name], expected, atol=1e-4, err_msg=name)
    last = "embedding/dense1/linear/kernel"
    assert all(np.abs(found[x] - before[x]).max() > 1e-3 for x in (last, f"member2/{last}"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features.ensemble": []}, "features.ensemble.* is empty"),
        ({"features.ensemble": ["centred"]}, "centered"),
        (PAIR | {"task.type": "classify"}, "task.type classify cannot use"),
        ({"features.ensemble": ["low"], "features.channels": "separate"}, "bins of one signal"),
    ],
)
def test_a_mistaken_ensemble_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        load_params(TINY, changes)
