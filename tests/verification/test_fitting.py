import contextlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from tfspk.base.errors import UserError
from tfspk.scoring.backend import Backend
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.evaluation import ScoringOptions, evaluate
from tfspk.verification.calibration.calibration import Calibration, QualityTerm
from tfspk.verification.calibration.fitting import fit_calibration

EXAMPLE = Calibration(
    (1.0, 0.0), 10, -2, 1.5, 0.01, 0.2, (QualityTerm("duration", (1, 0), (1, 8)),)
)
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def measured(embeddings, trials, **options):
    return evaluate(embeddings, trials, ScoringOptions(resamples=0, **options)).system


def test_the_map_is_a_balanced_logistic_regression(embedded_voices):
    embeddings, trials = embedded_voices(speakers=30, clips=10, noise=1.2)
    backend = Backend(np.full(8, 2.0))
    calibration = fit_calibration(embeddings, trials, 0.02, backend=backend)
    scores = measured(embeddings, trials, backend=backend).scores[:, None]
    reference = LogisticRegression(C=1e9, class_weight="balanced").fit(scores, trials.is_target)
    assert calibration.scale == pytest.approx(reference.coef_.item(), rel=0.01)
    assert calibration.offset == pytest.approx(reference.intercept_.item(), rel=0.01)
    metrics = measured(embeddings, trials, calibration=calibration).metrics
    assert 0.0199 < metrics["false_accept_rate"] <= 0.02
    assert metrics["miss_rate"] == calibration.miss_rate


def test_a_threshold_from_few_speakers_holds_for_strangers(embedded_voices):
    strangers = embedded_voices(speakers=100, clips=2, size=128, seed=99)
    rates = [
        measured(*strangers, calibration=calibration).metrics["false_accept_rate"]
        for seed in range(8)
        for calibration in [fit_calibration(*embedded_voices(15, 8, size=128, seed=seed))]
    ]
    assert 0.005 < np.mean(rates) < 0.02


def test_durations_help_where_short_clips_are_noisy(embedded_voices):
    seconds = np.random.default_rng(0).choice([1.0, 10.0], 200)
    embeddings, trials = embedded_voices(20, 10, size=32, noise=2.5 / np.sqrt(seconds))
    facts = ClipFacts(seconds=dict(zip(embeddings.ids, seconds, strict=True)))
    plain, aware = (
        fit_calibration(embeddings, trials, quality=quality, facts=facts)
        for quality in ([], ["duration", "magnitude"])
    )
    before, after = (
        measured(embeddings, trials, calibration=c, facts=facts) for c in (plain, aware)
    )
    assert after.metrics["cllr"] < before.metrics["cllr"]
    _, ratios = aware.compare(
        embeddings.vectors[1:], embeddings.vectors[0], (seconds[1:], seconds[0])
    )
    np.testing.assert_allclose(ratios, after.scores[:199], atol=1e-4)
    with pytest.raises(UserError, match="`durations`"):
        measured(embeddings, trials, calibration=aware)


def test_one_pair_by_hand():
    score, ratio = EXAMPLE.compare([4, 4], [2, 0], seconds=(3600, 20))
    assert (score, ratio) == pytest.approx((0.6, 10 * 0.6 - 2 + np.log(8)))
    assert EXAMPLE.accepts([1.49, 1.5]).tolist() == [False, True]


def test_trials_without_an_error_give_modest_ratios(embedded_voices):
    calibration = fit_calibration(*embedded_voices(size=64, noise=0.05))
    assert 3 < calibration.scale + calibration.offset < 15


def test_refusals(embedded_voices):
    embeddings, trials = embedded_voices()
    with pytest.raises(UserError, match="at least 10,000"):
        fit_calibration(embeddings, trials, 1e-4)
    with pytest.raises(UserError, match="no higher than impostors"):
        fit_calibration(embeddings, replace(trials, is_target=~trials.is_target))
    with pytest.raises(UserError, match="another back end"):
        EXAMPLE.applied_to(Backend(transform=np.eye(2)))
    with pytest.raises(UserError, match="another mean"):
        EXAMPLE.applied_to(Backend(np.zeros(2)))


def test_json_round_trip(tmp_path):
    EXAMPLE.write(tmp_path / "c.json")
    assert Calibration.read(tmp_path / "c.json") == EXAMPLE


@given(st.sampled_from(sorted(EXAMPLE.to_json())), JSON)
def test_any_json_is_usable_or_refused(key, value):
    with contextlib.suppress(UserError), np.errstate(all="ignore"):
        calibration = Calibration.from_json(EXAMPLE.to_json() | {key: value}, "c.json")
        calibration.compare([1, 2], [3, 4], (2, 2))
