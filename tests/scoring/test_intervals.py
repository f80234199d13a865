"""Intervals where few errors, or none, were seen."""

import numpy as np
import pytest
from scipy.stats import binomtest

from tfspk.scoring.metrics import Costs, binomial_interval, confidence_intervals, interval_text


def exact(errors, trials):
    return tuple(binomtest(errors, trials).proportion_ci(method="exact"))


@pytest.mark.parametrize("trials", [1, 2, 30, 1000, 3_000_000])
@pytest.mark.parametrize("share", [0, 0.001, 0.04, 0.5, 0.97, 1])
def test_the_binomial_interval_is_scipys(trials, share):
    errors = round(share * trials)
    assert binomial_interval(errors, trials) == pytest.approx(exact(errors, trials), abs=1e-9)


def separated(threshold):
    """30 targets at 10 and 300 impostors at -10, from 10 speakers."""
    is_target, enrol = np.arange(330) < 30, np.arange(330) % 10
    sides = enrol, np.where(is_target, enrol, (enrol + 1 + np.arange(330) % 7) % 10)
    scores = np.where(is_target, 10.0, -10.0)
    return confidence_intervals(scores, is_target, sides, Costs(), True, 50, scores > threshold)


def test_no_error_seen_is_not_an_error_rate_of_zero():
    intervals = separated(0)
    assert intervals["miss_rate"] == pytest.approx(exact(0, 30))
    assert intervals["false_accept_rate"] == pytest.approx(exact(0, 300))
    assert interval_text(*intervals["miss_rate"], 1) == "0.0% to 11.6%"
    assert intervals["act_dcf"] == pytest.approx((0, 99 * exact(0, 300)[1]))
    assert intervals["min_dcf"] == (0, 1)
    assert intervals["eer"][1] > 0.1


def test_nor_are_all_trials_missed_a_rate_of_one():
    assert separated(20)["miss_rate"] == pytest.approx(exact(30, 30))


def test_a_narrow_interval_gets_the_decimals_that_show_it():
    assert interval_text(*exact(0, 100_000), 1) == "0.000% to 0.004%"
