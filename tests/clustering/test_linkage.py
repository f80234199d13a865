"""The similarity and the clusters' sums equal the formulas in their docstrings."""

import numpy as np
import pytest

from tfspk.clustering.linkage import Clusters
from tfspk.clustering.similarity import SimilarityScale

SCALE = SimilarityScale(floor=0.2, noise=1.5)
EMBEDDINGS = np.random.default_rng(0).normal(size=(12, 8))
SECONDS = np.linspace(0.5, 6, 12)
POINTS = SCALE.points(EMBEDDINGS, SECONDS)


def test_the_similarity_of_two_points_follows_the_formula():
    unit = EMBEDDINGS / np.linalg.norm(EMBEDDINGS, axis=1, keepdims=True)
    roots = np.sqrt(1 + 1.5 / SECONDS)
    expected = (unit @ unit.T - 0.2) / (1 - 0.2) * np.outer(roots, roots)
    assert SCALE.similarities(POINTS, POINTS) == pytest.approx(expected, abs=1e-5)
    assert SCALE.paired(POINTS[:-1], POINTS[1:]) == pytest.approx(expected.diagonal(1), abs=1e-5)


def test_joining_twice_keeps_the_sums_over_all_pairs_of_members():
    first, second = np.arange(12) % 4, np.array([0, 1, 1, 0])
    joined = Clusters.singletons(SCALE, POINTS.astype(float), SECONDS).joined(first).joined(second)
    for label, sums in enumerate(joined.pair_sums):
        weights = np.where(second[first] == label, SECONDS, 0)
        pairs = np.triu(np.outer(weights, weights), 1)
        expected = np.sum(pairs * SCALE.similarities(POINTS, POINTS)), pairs.sum()
        assert sums == pytest.approx(expected, abs=1e-3)
