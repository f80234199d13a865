from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import cosine_similarity

from tfspk.base.errors import UserError
from tfspk.evaluation.backends import adapt_backend, train_backend
from tfspk.scoring.backend import Backend, Plda, read_mean, read_plda, read_transform
from tfspk.scoring.backend_training import fit_backend, train_lda, train_plda
from tfspk.scoring.embeddings import Embeddings, read_embeddings
from tfspk.scoring.evaluation import ScoringOptions, evaluate
from tfspk.scoring.ids import id_array
from tfspk.scoring.trials import Trials, read_trials


def scored(embeddings, trials, backend, **options):
    return evaluate(embeddings, trials, ScoringOptions(backend, resamples=0, **options)).system


@pytest.fixture(scope="module")
def kaldi_backend(kaldi):
    mean, transform = read_mean(kaldi / "mean.vec"), read_transform(kaldi / "transform.mat")
    return Backend(mean, transform, read_plda(kaldi / "plda"))


def test_cosine_over_several_chunks_and_reordered_rows(embedded_voices):
    embeddings, trials = embedded_voices()
    embeddings.vectors[3] = 0
    expected = cosine_similarity(embeddings.vectors)[trials.enrol, trials.test]
    backwards = Embeddings(embeddings.ids[::-1], embeddings.vectors[::-1])
    vectors = backwards.vectors[trials.rows_in(backwards.ids, "The embedding table")]
    scores = Backend().scores(vectors, np.ones(len(vectors)), trials)
    np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("with_plda", [False, True])
def test_adaptive_s_norm_follows_its_definition(embedded_voices, with_plda):
    embeddings, trials = embedded_voices(speakers=3, clips=2)
    cohort = embedded_voices(seed=1)[0].vectors
    backend = fit_backend(cohort, np.arange(72) // 6) if with_plda else Backend(cohort.mean(0))
    both = np.vstack([embeddings.vectors, cohort])
    everything = Trials(np.arange(78), *np.indices((78, 78)).reshape(2, -1))
    raw = backend.scores(both, np.ones(78), everything).reshape(78, 78)
    expected = []
    for enrol, test in zip(trials.enrol, trials.test, strict=True):
        closest = [np.sort(scores)[-10:] for scores in (raw[enrol, 6:], raw[6:, test])]
        expected.append(np.mean([(raw[enrol, test] - top.mean()) / top.std() for top in closest]))
    system = scored(embeddings, trials, replace(backend, cohort=cohort, cohort_top=10))
    np.testing.assert_allclose(system.scores, expected, atol=1e-3)
    assert "cllr" not in system.metrics


@pytest.mark.parametrize("count", [1, 3])
def test_plda_is_a_ratio_of_joint_gaussians(count):
    psi = np.array([4.0, 1.5, 0.2])
    enrol, test = np.array([[1.0, -2, 0.5], [2, -1, -1]])
    # At these lengths the model's own normalisation changes nothing.
    enrol *= np.sqrt(3 / np.sum(enrol**2 / (psi + 1 / count)))
    test *= np.sqrt(3 / np.sum(test**2 / (psi + 1)))
    apart = np.diag([*(psi + 1 / count), *(psi + 1)])
    together = apart + np.kron([[0, 1], [1, 0]], np.diag(psi))
    same, other = (multivariate_normal(cov=c).logpdf([*enrol, *test]) for c in (together, apart))
    left, right = Plda(np.zeros(3), np.eye(3), psi).factors(enrol[None], [count], test[None])
    assert left[0] @ right[0] == pytest.approx(same - other, abs=1e-5)


def test_lda_finds_scikit_learns_axes(embedded_voices):
    vectors, labels = embedded_voices()[0].vectors.astype(float), np.arange(72) // 6
    expected = LinearDiscriminantAnalysis(solver="eigen").fit(vectors, labels).scalings_[:, :4].T
    np.testing.assert_allclose(abs(train_lda(vectors - vectors.mean(0), labels, 4)), abs(expected))


def test_plda_training_recovers_the_variances():
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(4000), random.integers(1, 9, 4000))
    points = (random.normal(size=(4000, 2)) * [3, 1])[labels] + random.normal(size=(len(labels), 2))
    np.testing.assert_allclose(train_plda(points @ [[2, 1], [0, 1]], labels).psi, [9, 1], rtol=0.08)


def test_enrolment_averages_clips(embedded_voices):
    embeddings, _ = embedded_voices()
    trials = Trials(id_array(["ann", "s1/6.wav"]), np.array([0]), np.array([1]))
    system = scored(embeddings, trials, Backend(), enrolment={"ann": embeddings.ids[:3].tolist()})
    expected = cosine_similarity([embeddings.vectors[:3].mean(0)], embeddings.vectors[6:7])
    np.testing.assert_allclose(system.scores, expected[0], atol=1e-6)
    with pytest.raises(UserError, match=r"`enrol` lacks 1 of the 1 ids.*ann"):
        scored(embeddings, trials, Backend(), enrolment={"bob": ["s0/0.wav"]})


def test_training_refuses_what_cannot_work(embedded_voices):
    vectors = embedded_voices()[0].vectors
    with pytest.raises(UserError, match="72 embeddings of 72 speakers"):
        fit_backend(vectors, np.arange(72))
    with pytest.raises(UserError, match="from 1 to 3"):
        fit_backend(vectors, np.arange(72) // 18, lda_size=5)
    with pytest.raises(UserError, match="all the same"):
        fit_backend(np.repeat(vectors, 2, axis=0), np.arange(144) // 2)


@pytest.mark.parametrize("retrain", [False, True])
def test_scores_and_eer_are_kaldis(kaldi, kaldi_backend, retrain):
    backend = kaldi_backend
    if retrain:
        speakers = kaldi / "train.utt2spk"
        backend = train_backend(kaldi / "train.ark", speakers=speakers, lda_size=10).backend
    system = scored(read_embeddings(kaldi / "test.ark"), read_trials(kaldi / "trials"), backend)
    np.testing.assert_allclose(system.scores, np.loadtxt(kaldi / "scores", usecols=2), atol=1e-3)
    assert f"{100 * system.metrics['eer']:.2f}" == (kaldi / "eer.txt").read_text() == "16.43"


def test_adaptation_is_kaldis(kaldi, kaldi_backend):
    """The values are from ivector-adapt-plda and ivector-plda-scoring 5.5.1172, at defaults."""
    test = read_embeddings(kaldi / "test.ark")
    system = scored(
        test, read_trials(kaldi / "trials"), adapt_backend(test, backend=kaldi_backend).backend
    )
    np.testing.assert_allclose(system.scores[:3], [-2.297642, -3.806612, -2.216596], atol=1e-3)


def test_enrolment_of_several_clips_is_kaldis(kaldi, kaldi_backend, written):
    """The values are from ivector-mean and ivector-plda-scoring --num-utts 5.5.1172."""
    enrolment = {
        "0003": ["000030012", "000030024"],
        "0044": ["000440005", "000440021", "000440032", "000440035"],
    }
    trials = read_trials(written("0003 000030059\n0044 000030059\n"))
    system = scored(read_embeddings(kaldi / "test.ark"), trials, kaldi_backend, enrolment=enrolment)
    np.testing.assert_allclose(system.scores, [5.12257, -32.71745], atol=1e-3)
