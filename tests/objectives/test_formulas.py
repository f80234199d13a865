"""Each loss against a NumPy statement of its formula, written with loops and arccos."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from tfspk.config import objectives as options
from tfspk.objectives import Progress, build_objective
from tfspk.objectives.metric import ge2e_loss

CLASSES = 6
# Speaker 2 has two groups. In three dimensions the angles cover all of 0 to pi.
LABELS = np.repeat([2, 0, 4, 2, 5], 3).astype("int32")
ROWS = range(len(LABELS))
EMBEDDINGS = 2 * np.random.default_rng(0).normal(size=(len(LABELS), 3))


def unit(vectors, axis=-1):
    return vectors / np.linalg.norm(vectors, axis=axis, keepdims=True)


def built(chosen):
    objective = build_objective(chosen, 3, CLASSES)
    if hasattr(objective, "vectors"):
        objective.vectors.assign(np.random.default_rng(1).normal(size=objective.vectors.shape))
    return objective


def terms(objective, step=0.0, share=1.0):
    progress = Progress(tf.constant(step), tf.constant(share))
    return objective(tf.constant(EMBEDDINGS, tf.float32), tf.constant(LABELS), progress)


def cosines_to(objective):
    cosines = unit(EMBEDDINGS) @ unit(objective.vectors.numpy().astype(float), -2)
    return cosines.max(0) if cosines.ndim == 3 else cosines


def cross_entropy(logits, labels=LABELS):
    return logsumexp(logits, 1) - logits[np.arange(len(labels)), labels]


def lowered(kind, cosine, margin):
    angle = np.arccos(cosine)
    if kind == "a":
        k = np.floor(angle * margin / np.pi)
        return (-1) ** k * np.cos(margin * angle) - 2 * k
    if kind == "am":
        return cosine - margin
    return np.where(angle + margin < np.pi, np.cos(angle + margin), -np.cos(angle + margin) - 2)


def raised(kind, cosine, margin):
    if kind == "am":
        return cosine + margin
    angle = np.arccos(cosine) - margin
    return np.where(angle > 0, np.cos(angle), 2 - np.cos(angle))


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_softmax():
    objective = built(options.Softmax())
    objective.biases.assign(np.arange(CLASSES))
    logits = EMBEDDINGS @ objective.vectors.numpy() + np.arange(CLASSES)
    close(terms(objective)["objective"], cross_entropy(logits))


@pytest.mark.parametrize("scale", [None, 10.0])
@pytest.mark.parametrize(("step", "blend"), [(0.0, 8.0), (10.0, 2.0), (1e6, 0.25)])
@pytest.mark.parametrize(
    ("kind", "margin"),
    [(options.ASoftmax, m) for m in (1, 2, 4)]
    + [(options.AmSoftmax, 0.3), (options.AamSoftmax, 1.2)],
)
def test_margin_softmax_with_annealing(kind, margin, step, blend, scale):
    annealing = {"lambda_base": 8.0, "lambda_gamma": 0.1, "lambda_power": 2.0, "lambda_min": 0.25}
    objective = built(kind(margin=margin, scale=scale, **annealing))
    scores, factor = cosines_to(objective), scale or np.linalg.norm(EMBEDDINGS, axis=1)[:, None]
    close(objective.logits(tf.constant(EMBEDDINGS, tf.float32)), factor * scores)
    target = scores[ROWS, LABELS]
    psi = lowered(kind.type.removesuffix("_softmax"), target, margin)
    scores[ROWS, LABELS] = (blend * target + psi) / (1 + blend)
    close(terms(objective, step)["objective"], cross_entropy(factor * scores))


@pytest.mark.parametrize("kind", [options.AmSoftmax, options.AamSoftmax])
@pytest.mark.parametrize(
    ("ramp", "share", "applied", "top_k"),
    [
        ((0.2, 0.6), 0.1, 0, 2),
        ((0.2, 0.6), 0.3, 1 - 0.001**0.25, 2),
        ((0.2, 0.6), 0.6, 1, 100),
        ((0.5, 0.5), 0.4, 0, 0),
        ((0.5, 0.5), 0.5, 1, 0),
    ],
)
def test_ramp_sub_centers_and_top_k(kind, ramp, share, applied, top_k):
    objective = built(kind(margin_ramp=ramp, sub_centers=3, top_k=top_k, top_k_margin=0.3))
    scores, name = cosines_to(objective), kind.type.removesuffix("_softmax")
    for row, label in zip(scores, LABELS, strict=True):
        nearest = [j for j in np.argsort(-row) if j != label][:top_k]
        row[nearest] = raised(name, row[nearest], 0.3 * applied)
        row[label] = lowered(name, row[label], 0.2 * applied)
    close(terms(objective, share=share)["objective"], cross_entropy(32 * scores))


@pytest.mark.parametrize("kind", ["am", "aam"])
def test_sphereface2(kind):
    objective = built(options.SphereFace2(margin_type=kind, margin_ramp=(0.0, 1.0)))
    objective.bias.assign(-2.0)
    cosines, margin = cosines_to(objective), 0.2 * (1 - 0.001**0.1)

    def g(z):
        return 2 * np.maximum((z + 1) / 2, 0) ** 3 - 1

    if kind == "am":
        own, rival = g(cosines) - margin, g(cosines) + margin
    else:
        own, rival = g(lowered(kind, cosines, margin)), g(raised(kind, cosines, margin))
    losses = 0.3 * np.logaddexp(0, 32 * rival - 2)
    losses[ROWS, LABELS] = 0.7 * np.logaddexp(0, -(32 * own - 2))[ROWS, LABELS]
    close(terms(objective, share=0.1)["objective"], losses.sum(1))


@pytest.mark.parametrize("kind", [options.Softmax, options.ASoftmax, options.SphereFace2])
def test_ring_and_mhe(kind):
    objective = built(kind(ring_weight=0.1, ring_radius=5.0, mhe_weight=0.2))
    found, centers = terms(objective), unit(objective.vectors.numpy().T.astype(float))
    close(found["ring"], 0.1 * (np.linalg.norm(EMBEDDINGS, axis=1) - 5) ** 2)
    distances = [np.square(np.delete(centers, y, 0) - centers[y]).sum(1) for y in LABELS]
    close(found["mhe"], 0.2 * np.mean(1 / (np.array(distances) + 1e-4), axis=1))
    assert list(terms(built(kind()))) == ["objective"]


def pairs(anchor):
    same = LABELS[anchor] == LABELS
    return [p for p in ROWS if same[p] and p != anchor], ~same


@pytest.mark.parametrize(("squared", "normalize"), [(False, True), (True, False)])
def test_semihard_triplet(squared, normalize):
    points, losses = unit(EMBEDDINGS) if normalize else EMBEDDINGS, []
    for anchor in ROWS:
        distances = np.linalg.norm(points - points[anchor], axis=1) ** (2 if squared else 1)
        positives, negative = pairs(anchor)
        for near in distances[positives]:
            beyond = [far for far in distances[negative] if far > near]
            losses.append(max(0, 0.5 + near - min(beyond, default=distances[negative].max())))
    chosen = options.SemihardTriplet(margin=0.5, squared=squared, normalize=normalize)
    close(terms(built(chosen))["objective"], np.mean(losses))


@pytest.mark.parametrize("triplets", ["all", "hard"])
@pytest.mark.parametrize(("kind", "margin"), [("a", 4.0), ("am", 0.2), ("aam", 0.6)])
def test_angular_triplet(kind, margin, triplets):
    by_anchor = []
    for anchor, cosines in enumerate(unit(EMBEDDINGS) @ unit(EMBEDDINGS).T):
        positives, negative = pairs(anchor)
        psi = lowered(kind, cosines[positives], margin)
        by_anchor.append([max(0, n - p) for p in psi for n in cosines[negative]])
    every = np.concatenate(by_anchor)
    expected = every[every > 0].mean() if triplets == "all" else list(map(max, by_anchor))
    chosen = options.AngularTriplet(margin=margin, margin_type=kind, triplets=triplets)
    close(terms(built(chosen))["objective"], expected)


@pytest.mark.parametrize("centers", ["learned", "average"])
@pytest.mark.parametrize("top_k", [0, 1, 3, 100])
def test_generalized_triplet(centers, top_k):
    weights = {"triplet_weight": 2.0, "center_weight": 0.3, "between_weight": 0.1}
    chosen = options.GeneralizedTriplet(centers=centers, top_k=top_k, target_margin=1.0, **weights)
    objective = built(chosen)
    vectors = objective.vectors.numpy().T.astype(float)
    with keras.StatelessScope() as scope:
        found = terms(objective)
    if centers == "average":
        for label in set(LABELS):
            vectors[label] = 0.9 * vectors[label] + 0.1 * unit(EMBEDDINGS)[label == LABELS].mean(0)
        close(scope.get_current_value(objective.vectors), vectors.T)
        assert not objective.trainable_weights
    vectors, own, violations = unit(vectors), [], []
    for point, label in zip(unit(EMBEDDINGS), LABELS, strict=True):
        distances = np.square(vectors - point).sum(1)
        if distances[label] > 1.0:
            own.append(distances[label])
            rivals = np.sort(np.delete(distances, label))[: top_k or None]
            violations += [gap for gap in 0.4 + own[-1] - rivals if gap > 0]
    between = np.square(vectors[:, None] - vectors).sum() / (CLASSES * (CLASSES - 1))
    close(found["objective"], 2 * np.mean(violations))
    close(found["center"], 0.3 * np.mean(own))
    close(found["between"], -0.1 * between)


def ge2e(labels, scale):
    points, (speakers, index) = unit(EMBEDDINGS), np.unique(labels, return_inverse=True)
    scores = [
        [points[i] @ unit(points[(labels == s) & (np.array(ROWS) != i)].mean(0)) for s in speakers]
        for i in ROWS
    ]
    return cross_entropy(scale * np.array(scores), index)


def test_ge2e():
    close(terms(built(options.Ge2e()))["objective"], ge2e(LABELS, 10))
    grouped = np.repeat([4, 0, 3, 1, 2], 3)
    close(ge2e_loss(EMBEDDINGS.astype(np.float32), tf.constant(grouped), 20), ge2e(grouped, 20))


def test_angular_prototypical():
    groups = [EMBEDDINGS[label == LABELS] for label in set(LABELS)]
    queries = unit(np.array([group[0] for group in groups]))
    prototypes = unit(np.array([group[1:].mean(0) for group in groups]))
    expected = cross_entropy(10 * queries @ prototypes.T, np.arange(len(groups))).mean()
    close(terms(built(options.AngularPrototypical()))["objective"], expected)
