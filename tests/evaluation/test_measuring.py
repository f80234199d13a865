"""`tfspk.evaluate` and `tfspk.calibrate`, on the stored ONNX model."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soxr
from sklearn.metrics.pairwise import cosine_similarity

import tfspk
from tests.commands import refusal, result
from tfspk.corpus import open_corpus

STORED = Path(__file__).parents[1] / "stored" / "1"
VALID, TRIALS = "prepared/valid", "prepared/trials.txt"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def pairs_of(data, rate=8000):
    corpus = open_corpus(data, sample_rate=8000)
    clips = [soxr.resample(corpus.read(row), 8000, rate) for row in range(len(corpus))]
    return [(clip, corpus.label_names[n]) for clip, n in zip(clips, corpus.labels, strict=True)]


def test_evaluate_gives_the_commands_figures_and_writes_its_scores(capsys):
    found = tfspk.evaluate("export.onnx", VALID, TRIALS, output="scores.txt")
    assert found.summary() == result(capsys, "evaluate", "export.onnx", VALID, "--trials", TRIALS)
    assert found.options.calibration == tfspk.load("export.onnx").calibration
    np.testing.assert_allclose(np.loadtxt("scores.txt", usecols=2), found.scores, atol=1e-6)


def test_pairs_in_memory_are_scored_as_their_embeddings_are():
    model, pairs = tfspk.load("export.onnx"), pairs_of(VALID, 16000)
    found = tfspk.evaluate(model, iter(pairs), sample_rate=16000, calibration=False)
    cosines = cosine_similarity([model.embed(clip, 16000) for clip, _ in pairs])
    first, second = np.triu_indices(len(pairs), 1)
    same = [pairs[a][1] == pairs[b][1] for a, b in zip(first, second, strict=True)]
    for kind, expected in ((True, same), (False, ~np.array(same))):
        scores = found.scores[found.trials.is_target == kind]
        np.testing.assert_allclose(
            np.sort(scores), np.sort(cosines[first, second][expected]), atol=1e-5
        )


@pytest.mark.slow
def test_pairs_calibrate_as_their_corpus_does():
    model = tfspk.load("export.onnx")
    from_corpus = model.calibrate("prepared", far=0.1)
    from_pairs = tfspk.calibrate(model, pairs_of("prepared"), far=0.1, sample_rate=8000)
    assert from_pairs.threshold == pytest.approx(from_corpus.threshold, abs=1e-3)
    assert model.calibration == tfspk.load("export.onnx").calibration == from_pairs


def test_enrolling_by_scores_gives_a_gallerys_answers(capsys):
    model, corpus = tfspk.load("export.onnx"), open_corpus(VALID, sample_rate=8000)
    gallery, ids = model.gallery("new.db"), corpus.ids
    gallery.enroll("Ada", *map(corpus.read, range(3)), force=True)  # They are of two speakers.
    expected = gallery.identify(corpus.read(4)).candidates["Ada"].log_likelihood_ratio
    Path("enrol").write_text(f"Ada {' '.join(ids[:3])}\n")
    Path("pair").write_text(f"Ada {ids[4]}\n")
    words = f"evaluate export.onnx {VALID} --trials pair --enrol enrol --output scores".split()
    for flags, is_same in (([], False), (["--enrol-by", "scores"], True)):
        result(capsys, *words, *flags)
        assert (abs(np.loadtxt("scores", usecols=2) - expected) < 1e-5) == is_same


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate export.onnx absent", "absent"),
        (f"evaluate export.onnx prepared/train --trials {TRIALS}", "lacks 6 of the 6 ids"),
        (f"evaluate export.onnx {VALID} --output export.onnx", "--output would overwrite"),
        (f"evaluate export.onnx {VALID} --confusion c.png", "are for a classifier"),
        (f"evaluate export.onnx {VALID} --plda absent", "Cannot read absent"),
        (f"calibrate export.onnx {VALID} --far 0.001", "choose a higher --far"),
        (f"calibrate export.onnx {VALID} --far 2", "--far is 2"),
    ],
)
def test_a_mistake_is_found_before_the_network_is_loaded(capsys, monkeypatch, words, message):
    monkeypatch.delattr(onnxruntime, "InferenceSession")
    assert message in refusal(capsys, *words.split())
