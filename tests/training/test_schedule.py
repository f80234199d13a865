import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk import UserError
from tfspk.config import load_params
from tfspk.training.schedule import (
    Budget,
    EpochTotals,
    LossScale,
    Schedule,
    ScheduleState,
    TrainerState,
    read_rates,
)


def schedule(train=None, **options):
    sections = {"optimizer": {"learning_rate": 1.0}, "train": {"max_epochs": 10, **(train or {})}}
    return Schedule(load_params({"schedule": options, **sections}))


def verdicts(rule, losses, before=10.0):
    """(accepted, rate for the next epoch, stopped) after each of `losses`."""
    state, found = ScheduleState(lowest_loss=before), []
    for epoch, loss in enumerate(losses, start=1):
        state, accepted = rule.review(state, epoch, loss)
        found.append((accepted, rule.rate(state, epoch, 0.5, 0), bool(state.stopped)))
    return found


def test_spknet_rejects_a_worse_epoch_halves_on_a_small_gain_and_stops_on_a_smaller():
    rule = schedule(type="accept_reject", halve_below=0.1, stop_below=0.01, min_epochs=3)
    assert verdicts(rule, [11, 8, 7.99, 7.5, 7.49]) == [
        (False, 0.5, False),  # The first epoch too can be rejected.
        (True, 0.5, False),
        (True, 0.25, False),  # Too small a gain, but min_epochs have not passed.
        (True, 0.125, False),
        (True, 0.0625, True),
    ]


def test_a_loss_that_is_not_finite_is_rejected():
    assert verdicts(schedule(type="accept_reject"), [math.inf]) == [(False, 0.5, False)]


def test_patience_halves_at_intervals_and_its_early_stop_fires():
    rule = schedule(type="patience", patience=2, repeat_every=2, early_stop=5)
    found = verdicts(rule, [9, 9.5, 9.5, 9.5, 9.5, 9.5])
    assert [rate for _, rate, _ in found] == [1, 1, 0.5, 0.5, 0.25, 0.25]
    assert [stopped for *_, stopped in found] == [False] * 5 + [True]
    assert all(accepted for accepted, *_ in found)


def test_patience_starts_again_after_an_improvement_and_stops_at_the_floor():
    rule = schedule(type="patience", patience=2, repeat_every=1, min_learning_rate=0.3)
    found = verdicts(rule, [11, 9, 11, 11, 11])
    assert [verdict[1:] for verdict in found] == [(1, 0), (1, 0), (1, 0), (0.5, 0), (0.3, 1)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"type": "constant"}, [1, 1, 1]),
        ({"type": "linear", "min_learning_rate": 0.2}, [1, 0.6, 0.2]),
        ({"type": "cosine"}, [1, 0.5, 0]),
        ({"type": "exponential", "min_learning_rate": 0.01}, [1, 0.1, 0.01]),
        ({"type": "step", "every_epochs": 5, "min_learning_rate": 0.05}, [1, 0.1, 0.05]),
        ({"type": "linear", "warmup": 0.5}, [0.02, 1, 0]),
    ],
)
def test_the_rate_at_the_start_the_middle_and_the_end(options, expected):
    rates = [schedule(**options).rate(ScheduleState(), 0, share, 0.01) for share in (0, 0.5, 1)]
    assert rates == pytest.approx(expected)


def test_normalisation_momentum_rises_in_steps_to_its_limit():
    rise = {"norm_momentum": 0.9, "norm_momentum_rise": {"every_epochs": 3}}
    momenta = [schedule(rise).norm_momentum(share) for share in (0, 0.29, 0.3, 0.6, 0.9)]
    assert momenta == pytest.approx([0.5, 0.5, 0.75, 0.875, 0.9])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_each_epoch_its_rate(tmp_path, encoding):
    (path := tmp_path / "rates").write_bytes("0.1 \r\n\r\n\t1e-3\r\n".encode(encoding))
    rule = schedule({"max_epochs": 2}, type="file", path=str(path))
    assert [rule.rate(ScheduleState(), epoch, 0, 0) for epoch in (0, 1)] == [0.1, 0.001]
    with pytest.raises(UserError, match=r"holds 2 rates, and train\.max_epochs is 3"):
        read_rates(path, 3)


@given(st.text(max_size=30))
def test_a_rate_file_gives_positive_rates_or_names_its_fault(tmp_path, text):
    (path := tmp_path / "rates").write_text(f"0.5\n{text}", "utf-8", "replace")
    try:
        assert all(0 < rate < math.inf for rate in read_rates(path, 1))
    except UserError as error:
        assert str(path) in str(error)


def test_a_time_limit_sets_the_pace_only_when_it_is_the_nearer_end():
    budget = Budget(max_epochs=10, steps_per_epoch=10, max_seconds=100)
    state = TrainerState(seconds=5, history=[{}], epoch=EpochTotals(steps=5))
    assert budget.share(state) == 0.15
    assert budget.share(replace(state, seconds=50)) == 0.5
    late = replace(state, seconds=96, validation_seconds=4)
    assert budget.share(late) == 1
    assert budget.epoch_is_over(late)
    assert budget.ending(late) is None  # The last epoch is still to be validated.
    assert budget.ending(replace(late, epoch=EpochTotals()))[1] == "train.max_minutes"


def test_an_epoch_grows_until_its_validation_is_worth_the_time():
    budget = Budget(max_epochs=10, steps_per_epoch=10, max_seconds=600, validation_share=0.1)
    state = TrainerState(validation_seconds=5, epoch=EpochTotals(steps=30, seconds=44))
    assert not budget.epoch_is_over(state)
    assert budget.epoch_is_over(replace(state, epoch=EpochTotals(steps=31, seconds=46)))


def test_the_loss_scale_halves_on_overflow_and_grows_back():
    scale = LossScale(8)
    scale.record(False)
    assert scale.value == 4
    for _ in range(2000):
        scale.record(True)
    assert scale.value == 8
