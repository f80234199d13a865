"""Every registered part keeps the contract, and the check notices parts that do not."""

from typing import get_args

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfspk
from tests.models.test_encoders import TINY as ENCODERS
from tests.plugins import registry_restored  # noqa: F401
from tfspk.config.frontends import Form
from tfspk.config.registry import registered
from tfspk.contract import (
    BrokenContract,
    Dense,
    Encoded,
    Encoder,
    Objective,
    Pooling,
    check_part,
    time_mean,
)

PARTS = {options.type: layer for options, layer in registered().items() if not options.plugin}
ANOMALY = {
    "task": {"type": "anomaly"},
    "encoder": {"type": "c2ae", "widths": [8, 4]},
    "embedding": {"size": None},
    "objective": {"type": "reconstruction", "widths": [8], "classifier_weight": 1},
}
PARTNERS = {"c2ae": ANOMALY, "reconstruction": ANOMALY, "sigmoid": {"task": {"type": "tag"}}}
SMALL = ENCODERS | {"c2ae": ANOMALY["encoder"], "reconstruction": ANOMALY["objective"]}


def check(name, **options):
    settings = SMALL.get(name, {"type": name})
    check_part(PARTS[settings["type"]], settings, sections=PARTNERS.get(name), **options)


@pytest.mark.parametrize("name", ["tdnn", *(name for name in PARTS if name not in SMALL)])
def test_a_part_ignores_padding_learns_and_is_restored(name):
    """The other encoders take seconds each, and get these checks in the next test."""
    check(name, formats=(), xla=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", PARTS | SMALL)
def test_a_part_also_compiles_and_exports(name):
    """tests/exporting converts each network to ONNX and TFLite, from its front end on."""
    check(name, formats=["savedmodel"])


@pytest.mark.slow
def test_an_ensemble_keeps_the_contract():
    sections = {"features": {"normalize": "level", "ensemble": list(get_args(Form))}}
    check_part(PARTS["attentive"], sections=sections, formats=["savedmodel"])


class Sound(Encoder):
    def __init__(self, options, **kwargs):
        super().__init__(options, **kwargs)
        self.dense = Dense(4, name="dense")

    def changed(self, frames, lengths, training):
        return frames

    def call(self, features, lengths=None, training=False):
        return Encoded(self.changed(self.dense(features), lengths, training), lengths, {})


class CountsPadding(Pooling):
    def call(self, frames, lengths=None, taps=None, training=False):
        return tf.reduce_mean(frames, axis=1)


class NormalisesPadding(Sound):
    def build(self, _):
        self.norm = keras.layers.BatchNormalization(name="bn")

    def changed(self, frames, lengths, training):
        return self.norm(frames, training=training)


class ForgetsLengths(Sound):
    def call(self, features, lengths=None, training=False):
        return Encoded(self.dense(features), None, {})


class UnusedWeight(Sound):
    def build(self, _):
        self.spare = self.add_weight(name="spare", shape=(4,))


class MutedWeight(UnusedWeight):
    def changed(self, frames, lengths, training):
        return frames + 0 * self.spare


class StopsGradients(Pooling):
    def call(self, frames, lengths=None, taps=None, training=False):
        return tf.stop_gradient(time_mean(frames, lengths)[:, 0])


class InfiniteSlope(Sound):
    def changed(self, frames, lengths, training):
        return frames + tf.sqrt(0 * frames)


class Climbs(Objective):
    def call(self, embeddings, labels, progress):
        loss = tf.reduce_mean(tf.square(embeddings))
        return {"objective": 2 * tf.stop_gradient(loss) - loss}


class Nameless(Sound):
    def build(self, _):
        self.dense = keras.layers.Dense(4)


class UnsavedConstant(Sound):
    def build(self, _):
        self.gains = np.random.uniform(1, 2, 4).astype(np.float32)

    def changed(self, frames, lengths, training):
        return frames * self.gains


class UnsavedSeed(Sound):
    def build(self, _):
        self.dropout = keras.layers.Dropout(0.5, name="dropout")

    def changed(self, frames, lengths, training):
        return self.dropout(frames, training=training)


class OtherWhenTraced(Sound):
    def changed(self, frames, lengths, training):
        return frames if tf.executing_eagerly() else 2 * frames


@pytest.mark.parametrize(
    ("part", "fault", "options"),
    [
        (CountsPadding, "pooling 'broken' fails. Padding changes the output", {}),
        (NormalisesPadding, "Padding changes the loss", {}),
        (ForgetsLengths, "must return the lengths", {}),
        (UnusedWeight, "No gradient reaches encoder/spare", {}),
        (MutedWeight, "No gradient reaches encoder/spare", {}),
        (StopsGradients, "No gradient passes through", {}),
        (InfiniteSlope, "not finite", {}),
        (Climbs, "raises the loss", {}),
        (Nameless, "Give every sub-layer and weight a name", {}),
        (UnsavedConstant, "Restored from a checkpoint", {}),
        (UnsavedSeed, "state that a checkpoint would lack", {}),
        (OtherWhenTraced, "The export differs", {"formats": ["savedmodel"]}),
        pytest.param(OtherWhenTraced, "trains differently", {"xla": True}, marks=pytest.mark.slow),
    ],
)
def test_a_broken_part_is_found_out(part, fault, options):
    with pytest.raises(BrokenContract, match=fault):
        check_part(tfspk.register("broken")(part), **{"formats": (), "xla": False} | options)


def test_an_objective_may_hold_layers_that_make_their_weights_late():
    @tfspk.register("late")
    class Late(Objective):
        def build(self, _):
            self.scores = Dense(self.classes, name="scores")

        def call(self, embeddings, labels, progress):
            scores = self.scores(embeddings)
            return {"objective": tf.nn.sparse_softmax_cross_entropy_with_logits(labels, scores)}

    check_part(Late, formats=(), xla=False)


def test_a_part_must_be_registered_to_be_checked():
    with pytest.raises(tfspk.UserError, match="Sound is not registered"):
        check_part(Sound)
