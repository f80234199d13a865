"""The two rules of enrolment, and finding speakers from the target trials."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array, csgraph
from sklearn.metrics.pairwise import cosine_similarity

from tfspk.evaluation.backends import calibrate_backend
from tfspk.evaluation.score import score
from tfspk.scoring.ids import id_array
from tfspk.scoring.speakers import ENROL_BY, TrialClips, trial_speakers
from tfspk.scoring.trials import Trials
from tfspk.verification.calibration.calibration import Calibration, QualityTerm
from tfspk.verification.gallery_file import EnrolledClips
from tfspk.verification.matching import SpeakerMatcher
from tfspk.verification.verdict import Rule
from tfspk.verification.voiceprint import Voiceprint

TERMS = QualityTerm("duration", (1, 0.5), (1, 20)), QualityTerm("magnitude", (0.3, -1), (1, 20))
CALIBRATION = Calibration((2.0,) * 8, 10, -2, 1.5, 0.01, 0.2, TERMS)


@pytest.fixture(scope="module")
def enrolled(embedded_voices):
    """12 speakers with 1 to 4 of their clips, each tried against everyone's last clip."""
    embeddings, _ = embedded_voices()
    rows = [np.arange(1 + speaker % 4) + 6 * speaker for speaker in range(12)]
    names = [f"person {speaker}" for speaker in range(12)]
    enrolment = {name: list(embeddings.ids[own]) for name, own in zip(names, rows, strict=True)}
    test, enrol = np.indices((12, 12)).reshape(2, -1)
    trials = Trials(id_array([*embeddings.ids[5::6], *names]), enrol + 12, test, enrol == test)
    return embeddings, rows, enrolment, trials


@pytest.mark.parametrize("calibration", [None, CALIBRATION])
@pytest.mark.parametrize("enrol_by", ENROL_BY)
def test_a_trial_list_and_a_gallery_enrol_by_one_rule(enrolled, enrol_by, calibration):
    embeddings, rows, enrolment, trials = enrolled
    vectors, seconds = embeddings.vectors, np.linspace(1, 5, 72)

    def by_hand(own, tested):
        known, duration = vectors[own], seconds[own]
        if enrol_by == "embeddings":
            known, duration = known.mean(axis=0, keepdims=True), duration.sum()
        if calibration is None:
            return cosine_similarity(known, vectors[[tested]]).mean()
        return calibration.compare(known, vectors[tested], (duration, seconds[tested]))[1].mean()

    expected = [by_hand(own, tested) for tested in (5, 11) for own in rows]
    durations = dict(zip(embeddings.ids, seconds, strict=True))
    given = {"enrol": enrolment, "enrol_by": enrol_by, "durations": durations, "bootstrap": 0}
    found = score(embeddings, trials, calibration=calibration, **given)
    np.testing.assert_allclose(found.scores[:24], expected, atol=1e-5)

    shuffled = np.random.default_rng(0).permutation(np.concatenate(rows))
    clips = EnrolledClips(list(range(12)), shuffled // 6, vectors[shuffled], seconds[shuffled])
    test = Voiceprint(vectors[5], seconds[5])
    found = (
        SpeakerMatcher(clips, calibration, enrol_by)
        .identify(test, 12, Rule.choose(calibration, None), None)
        .candidates
    )
    np.testing.assert_allclose(
        [found[name].strength for name in range(12)], expected[:12], atol=1e-5
    )


@pytest.mark.parametrize("enrol_by", ENROL_BY)
def test_a_calibration_is_fitted_to_the_rules_scores(enrolled, enrol_by):
    embeddings, _, enrolment, trials = enrolled
    given = {"enrol": enrolment, "enrol_by": enrol_by, "mean": embeddings}
    fitted = calibrate_backend(embeddings, trials, far=0.25, quality="magnitude", **given)
    found = score(embeddings, trials, calibration=fitted, bootstrap=0, **given).summary()
    assert (found["false_accept_rate"], found["miss_rate"]) == (0.25, fitted.miss_rate)


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), min_size=1, max_size=40))
def test_ids_linked_by_targets_are_scipys_components(links):
    enrol, test = np.array(links).T
    trials = Trials(id_array(range(30)), enrol, test, np.ones(len(links), bool))
    names = trial_speakers(trials, TrialClips.of(trials), None)
    graph = coo_array((np.ones(len(links)), (enrol, test)), shape=(30, 30))
    expected = csgraph.connected_components(graph, directed=False)[1]
    np.testing.assert_array_equal(names[:, None] == names, expected[:, None] == expected)
