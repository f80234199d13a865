"""What every objective must do at the edges, and under the compiler."""

import numpy as np
import pytest
import tensorflow as tf

from tfspk.base.errors import UserError
from tfspk.config import objectives as options
from tfspk.config.schema import parse
from tfspk.objectives import Progress, build_objective

BUILT_IN = [kind for kind in options.ObjectiveOptions.variants.values() if not kind.plugin]
VARIANTS = [
    options.AamSoftmax(scale=None, sub_centers=2, top_k=2, ring_weight=0.1, mhe_weight=0.1),
    options.SphereFace2(margin_type="aam", power=1),
    options.SemihardTriplet(squared=True, normalize=False),
    options.AngularTriplet(margin_type="aam", triplets="hard"),
    options.AngularTriplet(margin_type="a", margin=4.0),
    options.GeneralizedTriplet(centers="average", center_weight=1.0, between_weight=1.0),
]
each_objective = pytest.mark.parametrize(
    "chosen",
    [kind() for kind in BUILT_IN if kind is not options.Reconstruction] + VARIANTS,
    ids=lambda chosen: chosen.type,
)
LABELS = np.array([0, 0, 0, 0, 1, 1, 2, 2], np.int32)


def loss_and_gradients(objective, embeddings, labels=LABELS):
    if isinstance(objective.options, options.Sigmoid):
        labels = np.eye(objective.classes, dtype=np.float32)[labels]
    with tf.GradientTape() as tape:
        tape.watch(embeddings)
        terms = objective(embeddings, labels, Progress(tf.constant(1e6), tf.constant(1.0)))
        loss = tf.add_n([tf.reduce_mean(term) for term in terms.values()])
    gradients = tape.gradient(loss, [embeddings, *objective.trainable_weights])
    return [loss, *map(tf.convert_to_tensor, gradients)]


@each_objective
def test_gradients_are_finite_at_cosines_of_one_and_at_zero(chosen):
    objective = build_objective(chosen, 3, 3)
    x, y, zero = np.eye(3)[0], np.eye(3)[1], np.zeros(3)
    if hasattr(objective, "vectors"):  # Two of the classes coincide.
        objective.vectors.assign(np.broadcast_to(np.array([x, x, y]).T, objective.vectors.shape))
    edges = tf.constant(np.array([x, x, -x, zero, x, -x, zero, zero]), tf.float32)
    for embeddings, labels in [(edges, LABELS), (0 * edges, LABELS), (edges, 0 * LABELS)]:
        for result in loss_and_gradients(objective, embeddings, labels):
            assert np.isfinite(result).all()


@each_objective
def test_the_gradient_points_uphill(chosen):
    objective = build_objective(chosen, 4, 3)
    objective.trainable = False  # Averaged centres stay where they are.
    random = np.random.default_rng(0)
    objective.set_weights([random.normal(size=w.shape) + 1 for w in objective.weights])
    embeddings = tf.constant(random.normal(size=(8, 4)), tf.float32)
    _, gradient = loss_and_gradients(objective, embeddings)
    nudge = 1e-3 * gradient / tf.norm(gradient)
    above, below = (loss_and_gradients(objective, embeddings + n)[0] for n in (nudge, -nudge))
    np.testing.assert_allclose((above - below) / 2e-3, tf.norm(gradient), rtol=0.02)


@pytest.mark.parametrize(
    "chosen",
    [
        VARIANTS[0],
        options.SemihardTriplet(),
        options.AngularTriplet(),
        options.GeneralizedTriplet(),
    ],
    ids=lambda chosen: chosen.type,
)
def test_the_losses_that_sort_compile(chosen):
    objective = build_objective(chosen, 4, 3)
    embeddings = tf.constant(np.random.default_rng(0).normal(size=(8, 4)), tf.float32)
    compiled = tf.function(loss_and_gradients, jit_compile=True, autograph=False)
    results = compiled(objective, embeddings), loss_and_gradients(objective, embeddings)
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"type": "a_softmax", "margin": 3}, "margin is 3, but must be one of: 1, 2, 4"),
        ({"type": "aam_softmax", "margin": 2}, "margin is 2, but must be from 0 to 1.5"),
        ({"type": "am_softmax", "margin_ramp": [0.5, 0.2]}, "the lower bound comes first"),
        ({"type": "angular_triplet", "margin_type": "a"}, "margin is 0.2, but must be one of"),
        ({"type": "generalized_triplet", "triplet_weight": 0}, "would learn nothing"),
        ({"type": "ge2e", "ring_weight": 0.1}, "ring_weight is not a key"),
    ],
)
def test_impossible_values_are_refused(section, message):
    with pytest.raises(UserError, match=message):
        parse(options.ObjectiveOptions, section, "objective")
