"""The rule that accepts a pair, on made-up embeddings whose speakers and channels are known."""

import json
from dataclasses import replace

import numpy as np
import pytest

import tfspk
from tests.spectral import spectral_model
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.ids import id_array
from tfspk.scoring.trials import Trials
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.calibration.cohort import CohortClips, Compensation
from tfspk.verification.calibration.fitting import fit_calibration, fit_without_labels
from tfspk.verification.calibration.storage import SHIPPED, shipped_calibration
from tfspk.verification.gallery_file import EnrolledClips
from tfspk.verification.matching import GalleryImpostors, SpeakerMatcher
from tfspk.verification.verdict import Rule

SIZE, CHANNEL_AXES, FAR = 64, 6, 0.02


def voices(random, count):
    """They differ least along the last axes, as a network's embeddings do."""
    return random.normal(size=(count, SIZE)) * np.linspace(1.3, 0.4, SIZE)


def channel(random):
    return np.r_[random.normal(0, 2.5, CHANNEL_AXES), np.zeros(SIZE - CHANNEL_AXES)]


def said(random, voices, offset=0):
    return (voices + offset + random.normal(0, 0.35, voices.shape)).astype(np.float32)


def population(seed, count, offset=0, clips=2):
    """`[count * clips, SIZE]` embeddings, and their speakers."""
    random, speakers = np.random.default_rng(seed), np.repeat(np.arange(count), clips)
    return said(random, voices(random, count)[speakers], offset), speakers


STRANGE = np.r_[np.zeros(SIZE - 16), np.full(16, 1.2)]  # No channel of the cohort moves these axes.


@pytest.fixture(scope="module")
def clips():
    random, count = np.random.default_rng(0), 120
    people = voices(random, count)
    speakers = [
        np.repeat(np.arange(count), 2),
        *(random.choice(count, 12, False) for _ in range(150)),
    ]
    vectors = [
        said(random, people[own], channel(random) * (n > 0)) for n, own in enumerate(speakers)
    ]
    channels = np.repeat(np.arange(-1, 150), list(map(len, speakers)))
    seconds = random.uniform(2, 6, len(channels))
    return CohortClips(np.concatenate(vectors), seconds, np.concatenate(speakers), channels)


@pytest.fixture(scope="module")
def fitted(clips):
    real = clips.select(clips.channels < 0)
    ids = id_array(f"{speaker}/{row}" for row, speaker in enumerate(real.speakers))
    enrol, test = np.array(np.triu_indices(len(ids), 1), np.int32)
    trials = Trials(ids, enrol, test, real.speakers[enrol] == real.speakers[test])
    facts = ClipFacts(seconds=dict(zip(ids, real.seconds, strict=True)))
    cohort = clips, {str(speaker): speaker for speaker in real.speakers}
    return fit_calibration(Embeddings(ids, real.vectors), trials, FAR, facts=facts, cohort=cohort)


@pytest.fixture
def model(fitted, tmp_path):
    model = spectral_model(tmp_path)
    model.calibration = fitted
    return model


def rates(calibration, vectors, speakers, margins=True):
    """False accepts and misses among all pairs."""
    measured = calibration.measure(vectors, np.full(len(vectors), 4.0))
    sides = measured[:, None], measured
    accepted = calibration.accepts(
        calibration.ratios(*sides) - margins * calibration.margins(*sides)
    )
    same = speakers[:, None] == speakers
    return accepted[~same].mean(), 1 - accepted[same & ~np.eye(len(same), dtype=bool)].mean()


def voiceprints(vectors):
    return [tfspk.Voiceprint(vector, 4) for vector in vectors]


def test_the_compensation_is_the_formula(clips):
    units = clips.vectors / np.linalg.norm(clips.vectors, axis=1, keepdims=True)
    groups = [units[clips.channels == number] for number in np.unique(clips.channels)]
    within = sum((len(x) - 1) * np.cov(x.T) for x in groups) / (len(units) - len(groups))
    between = np.cov(
        [x.mean(0) for x in groups], rowvar=False, fweights=list(map(len, groups)), ddof=0
    )
    variances, axes = np.linalg.eigh(between - within * len(groups) / len(units))
    ratios = np.maximum(variances, 0) / np.diag(axes.T @ within @ axes)
    expected = (units[:40] - units.mean(0)) @ axes / np.sqrt(1 + 1.5 * ratios)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = Compensation.fit(clips).apply(clips.vectors[:40])
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=3e-3)


def test_embeddings_that_use_few_of_their_axes_are_described_in_finite_numbers(clips):
    flat = clips._replace(
        vectors=clips.vectors[:, :3] @ np.random.default_rng(0).normal(size=(3, SIZE))
    )
    assert np.isfinite(Compensation.fit(flat).describe(flat.vectors[:9], flat.seconds[:9])).all()


def test_a_new_channel_lets_no_more_impostors_in_and_still_the_owners(fitted):
    found, plain = [], []
    for seed in range(8):
        vectors, speakers = population(seed + 1, 50, channel(np.random.default_rng(100 + seed)))
        found.append(rates(fitted, vectors, speakers, margins=False))
        units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        plain.append(np.mean((units @ units.T)[speakers[:, None] != speakers] > 0.3))
    false_accepts, misses = np.mean(found, axis=0)
    assert np.mean(plain) > 0.4  # A cosine of 0.3 lets in about 2% of clean impostors.
    assert FAR / 4 < false_accepts < 1.5 * FAR
    assert misses < 0.02


def test_a_bare_pair_is_judged_more_strictly_only_where_it_is_unlike_the_cohort(fitted, model):
    usual, strange = population(1, 60), population(1, 60, STRANGE)
    assert rates(fitted, *usual) == pytest.approx(rates(fitted, *usual, margins=False), abs=0.01)
    lax, strict = rates(fitted, *strange, margins=False), rates(fitted, *strange)
    assert strict[0] < lax[0] * 0.7 and lax[0] > 3 * FAR
    assert strict[1] < 0.02
    prints = voiceprints(strange[0][::2])
    verdicts = [model.verify(prints[0], other) for other in prints[1:]]
    declined = [
        found for found in verdicts if found.log_likelihood_ratio >= found.threshold and not found
    ]
    assert declined and {found.code for found in declined} == {"unlike_cohort"}
    assert all("calibrate" in found.remedy for found in declined)
    assert {found.basis for found in verdicts} == {"calibration"}


def test_far_asks_for_another_rate(fitted, model):
    vectors, _ = population(2, 2, clips=1)
    first, second = voiceprints(vectors[:2])
    shares = []
    for far in (0.1, FAR, 0.002):
        verdict = model.verify(first, second, far=far)
        assert verdict.far == far
        shares.append(rates(replace(fitted, threshold=verdict.threshold), *population(2, 100))[0])
        assert shares[-1] < 1.5 * far
    assert shares[0] > shares[1] > shares[2]
    with pytest.raises(tfspk.UserError, match="Give one"):
        model.verify(first, second, far=0.1, threshold=0)


def log_ins(model, path, people, offset, seed=3, aliases=0):
    """A gallery, and its false accepts and misses."""
    vectors, _ = population(seed, people + 40, offset)
    gallery, prints = model.gallery(path), voiceprints(vectors)
    gallery.enroll_all({f"p{n}": [prints[2 * n]] for n in range(people)}, force=True)
    for n in range(aliases):
        gallery.enroll(f"also p{n}", tfspk.Voiceprint(vectors[2 * n] + 0.1, 4), force=True)
    claims = range(min(people, 5))
    impostors = [bool(gallery.verify(f"p{n}", x)) for n in claims for x in prints[2 * people :: 2]]
    owners = [bool(gallery.verify(f"p{n}", prints[2 * n + 1])) for n in range(people)]
    return gallery, np.mean(impostors), 1 - np.mean(owners)


@pytest.mark.parametrize("aliases", [0, 2])
def test_a_gallery_sets_its_threshold_among_its_own_people(fitted, model, tmp_path, aliases):
    offset = 1.6 * STRANGE
    assert rates(fitted, *population(3, 50, offset))[0] > 5 * FAR  # Too far for any margin.
    gallery, false_accepts, misses = log_ins(model, tmp_path / "g.db", 12, offset, aliases=aliases)
    assert false_accepts <= 2 * FAR and misses <= 0.1
    verdict = gallery.verify("p5", voiceprints(population(9, 1, offset)[0])[0])
    assert (verdict.basis, verdict.threshold > fitted.threshold) == ("gallery", True)
    measured = gallery.false_accepts()
    assert measured.same_person == [(f"also p{n}", f"p{n}") for n in range(aliases)]
    assert measured.trials == (12 + aliases) * (11 + aliases) - 2 * aliases
    assert measured.rate <= 2 * FAR


def test_the_measured_rate_counts_those_who_get_in(fitted, model, tmp_path):
    model.calibration = replace(fitted, threshold=fitted.impostors[0] + 0.7 * fitted.impostors[1])
    gallery = model.gallery(tmp_path / "g.db")
    prints = dict(zip("abcdefgh", voiceprints(population(4, 8, clips=1)[0]), strict=True))
    gallery.enroll_all({name: [one] for name, one in prints.items()}, force=True)
    measured, accepted = gallery.false_accepts(), 0
    pairs = [set(pair) for pair in measured.same_person]
    for trier, voiceprint in prints.items():
        others = {
            name: [one]
            for name, one in prints.items()
            if name != trier and {name, trier} not in pairs
        }
        without = model.gallery(tmp_path / f"{trier}.db")
        without.enroll_all(others, force=True)
        accepted += sum(bool(without.verify(name, voiceprint)) for name in others)
    assert measured.accepted == pytest.approx(accepted, abs=2) and accepted > 3


@pytest.mark.parametrize("names", [2, 3])
def test_one_person_under_every_name_still_gets_in(model, tmp_path, names):
    *enrolled, test = voiceprints(population(5, 1, clips=names + 1)[0])
    gallery = model.gallery(tmp_path / "g.db")
    gallery.enroll_all({str(n): [one] for n, one in enumerate(enrolled)}, force=True)
    assert gallery.verify("0", test)
    measured = gallery.false_accepts()
    assert (measured.rate, len(measured.same_person)) == (None, names * (names - 1) // 2)


def test_a_gallery_does_not_lower_the_threshold_of_someone_on_another_line():
    """On the real embeddings of the shipped cohort."""
    shipped = shipped_calibration(next(SHIPPED.glob("*.json")).stem)
    clips, rule = shipped.cohort.compensation.clips, Rule.choose(shipped, None)
    vectors, seconds = clips.vectors.astype(np.float32), clips.seconds.astype(float)
    clean, simulated = (
        np.flatnonzero(clips.channels == -1),
        np.flatnonzero(clips.channels >= 0)[:600],
    )
    measured = shipped.measure(vectors[simulated], seconds[simulated])
    damaged = simulated[np.argsort(-shipped.margins(measured, measured))[:20]]

    def enrolled(rows):
        return EnrolledClips(
            list(map(str, rows)), np.arange(len(rows)), vectors[rows], seconds[rows]
        )

    def threshold_of(row):
        test = tfspk.Voiceprint(vectors[clean[50]], 4)
        found = SpeakerMatcher(enrolled([row]), shipped).identify(test, 1, rule, others)
        return found.candidates[str(row)].threshold

    others = GalleryImpostors(enrolled(clean[:10]), shipped)
    assert np.median(list(map(threshold_of, clean[10:30]))) < shipped.threshold
    assert min(map(threshold_of, damaged)) >= shipped.threshold


def test_a_gallery_of_two_is_judged_as_a_pair(model, tmp_path):
    gallery, prints = model.gallery(tmp_path / "g.db"), voiceprints(population(5, 3, STRANGE)[0])
    gallery.enroll_all({"Ada": [prints[0]], "Bo": [prints[2]]}, force=True)
    assert vars(gallery.verify("Ada", prints[4])) == pytest.approx(
        vars(model.verify(prints[0], prints[4])), abs=1e-3
    )


def test_a_gallery_waives_the_margin_only_for_clips_like_its_own(fitted, model, tmp_path):
    vectors, _ = population(6, 80, STRANGE, clips=1)
    measured = fitted.measure(vectors, np.full(80, 4.0))
    oddest, *others = voiceprints(vectors[np.argsort(-fitted.margins(measured, measured))[:40]])
    declined = []
    for offset in (0, STRANGE):
        gallery, *_ = log_ins(model, tmp_path / f"{len(declined)}.db", 10, offset)
        gallery.enroll("Odd", oddest, force=True)
        assert gallery.verify("Odd", oddest)
        declined.append(sum(gallery.verify("Odd", x).code == "unlike_cohort" for x in others))
    assert declined[0] >= 5 > 1 >= declined[1]


def test_unlabelled_clips_give_the_threshold_of_their_own_line(clips, fitted):
    offset = 1.6 * STRANGE
    vectors, speakers = population(7, 30, offset, clips=6)
    own = CohortClips(vectors, np.full(len(vectors), 4.0), speakers, np.full(len(vectors), -1))
    joined = clips.joined(own)
    adapted = fit_without_labels(joined, joined.select(np.arange(-len(vectors), 0)), FAR)
    strangers = population(8, 80, offset)
    false_accepts, misses = rates(adapted, *strangers)
    assert false_accepts < 2 * FAR < rates(fitted, *strangers)[0]
    assert misses < 0.05 and adapted.miss_rate is None


def test_a_stored_calibration_gives_the_same_ratios(fitted, tmp_path):
    fitted.write(tmp_path / "calibration.json")
    stored, (vectors, _) = Calibration.read(tmp_path / "calibration.json"), population(1, 5)
    assert stored == fitted
    np.testing.assert_array_equal(
        stored.compare(vectors, vectors[0]), fitted.compare(vectors, vectors[0])
    )


@pytest.mark.parametrize(
    "change",
    [
        {"vectors": "AAAA"},
        {"axes": ["<f2", [1], "AAA="]},
        {"centre": ["|O", [1], "AAAAAAAAAAA="]},
        {"seconds": 1},
        {"more": ["<f2", [0], ""]},
    ],
)
def test_a_damaged_cohort_is_refused(fitted, change):
    stored = json.loads(json.dumps(fitted.to_json()))
    with pytest.raises(tfspk.UserError, match="Calibrate again"):
        Calibration.from_json(stored | {"cohort": stored["cohort"] | change}, "it")
