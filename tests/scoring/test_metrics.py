import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score, roc_curve

from tfspk.base.errors import UserError
from tfspk.scoring.metrics import (
    Costs,
    ErrorCurve,
    average_precision,
    cllr,
    confidence_intervals,
    equal_error_rate,
)

TIED_SCORES = st.lists(st.integers(-3, 3), min_size=1, max_size=30)


def roc_eer(scores, labels, weights=None):
    accepts, hits, _ = roc_curve(labels, scores, sample_weight=weights)
    return brentq(lambda rate: 1 - rate - np.interp(rate, accepts, hits), -1e-12, 1)


@given(TIED_SCORES, TIED_SCORES)
def test_metrics_agree_with_scikit_learn_under_ties(targets, impostors):
    scores, labels = targets + impostors, [1] * len(targets) + [0] * len(impostors)
    assert equal_error_rate(scores, labels) == pytest.approx(roc_eer(scores, labels), abs=1e-9)
    accepts, hits, _ = roc_curve(labels, scores)
    cost = (10 * 0.05 * (1 - hits) + 0.95 * accepts).min() / 0.5
    assert ErrorCurve.of(scores, labels).min_dcf(Costs(0.05, c_miss=10)) == pytest.approx(cost)


@given(TIED_SCORES, TIED_SCORES, st.sampled_from([0.1, 0.25, 0.5, 1]))
def test_areas_agree_with_scikit_learn_under_ties(targets, impostors, most):
    scores = np.array(targets + impostors)
    labels = np.arange(len(scores)) < len(targets)
    area = ErrorCurve.of(scores, labels).area(most)
    assert area == pytest.approx(roc_auc_score(labels, scores, max_fpr=most))
    assert average_precision(scores, labels) == pytest.approx(
        average_precision_score(labels, scores)
    )


@pytest.mark.parametrize(("scores", "eer"), [([1, 0], 0), ([0, 1], 1), ([1, 1], 0.5)])
def test_extremes(scores, eer):
    assert equal_error_rate(scores, [True, False]) == eer


@given(TIED_SCORES, st.floats(0.01, 0.99))
def test_a_threshold_is_the_lowest_that_keeps_its_rate(impostors, rate):
    curve = ErrorCurve.of([0, *impostors], [1] + [0] * len(impostors))
    threshold = curve.threshold_for(rate)
    assert np.mean(np.array(impostors) >= threshold) <= rate
    next_down = max(score for score in impostors if score < threshold)
    assert np.mean(np.array(impostors) >= next_down) > rate


def test_costs_of_likelihood_ratios():
    ratios, labels = np.array([5.0, 4.0, 4.7, -2.0, -3.0, 0.0]), np.array([1, 1, 0, 0, 0, 0])
    balanced = log_loss(labels, 1 / (1 + np.exp(-ratios)), sample_weight=1 + labels)
    assert cllr(ratios, labels) == pytest.approx(balanced / np.log(2))
    # Above ln(99) = 4.6 lie one of the two targets and one of the four impostors.
    assert ErrorCurve.of(ratios, labels).actual_dcf(Costs()) == pytest.approx(1 / 2 + 99 / 4)


def test_undefined_metrics_are_refused():
    with pytest.raises(UserError, match="0 impostor"):
        equal_error_rate([1, 2], [True, True])
    with pytest.raises(UserError, match="1 scores are NaN"):
        equal_error_rate([1, np.nan], [True, False])


def test_intervals_equal_those_of_trial_lists_rebuilt_from_drawn_speakers():
    random = np.random.default_rng(1)
    enrol, test = random.integers(8, size=(2, 600))
    labels = enrol == test
    scores = (random.normal(size=600) + 3 * labels - 1).round(1)
    costs, draws, figures = Costs(0.2), np.random.default_rng(0), []
    for _ in range(50):
        times = np.bincount(draws.integers(8, size=8), minlength=8)
        rows = np.repeat(np.arange(600), np.where(labels, times[enrol], times[enrol] * times[test]))
        drawn = scores[rows], labels[rows]
        curve = ErrorCurve.of(*drawn)
        figures.append(
            [roc_eer(*drawn), curve.min_dcf(costs), curve.actual_dcf(costs), cllr(*drawn)]
        )
    intervals = confidence_intervals(scores, labels, (enrol, test), costs, True, 50)
    expected = np.quantile(figures, [0.025, 0.975], axis=0).T
    np.testing.assert_allclose(list(intervals.values()), expected, atol=1e-8)
