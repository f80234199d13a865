import json
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.commands import refusal
from tfspk.base.errors import UserError
from tfspk.cli import backend, score
from tfspk.evaluation import score as library
from tfspk.evaluation.backends import train_backend
from tfspk.scoring.embeddings import Output, read_embeddings
from tfspk.scoring.trials import read_trials, write_trials

MODELS = "--mean b/mean.vec --transform b/transform.mat --plda b/plda"


@pytest.fixture(autouse=True)
def files(embedded_voices, tmp_path, monkeypatch):
    """Embeddings whose last dimensions are noise, which a trained back end can ignore."""
    monkeypatch.chdir(tmp_path)
    for name, speakers in (("train.npz", 60), ("test.npz", 12)):
        embeddings, trials = embedded_voices(speakers, seed=speakers)
        embeddings.vectors[:, 6:] = np.random.default_rng(0).normal(0, 6, (len(embeddings), 2))
        Output.parse(name).write(embeddings)
    write_trials("trials", trials)
    write_trials("pairs", replace(trials, is_target=None))


def result(capsys, flags):
    capsys.readouterr()
    assert score.main(f"test.npz trials --json --bootstrap 50 {flags}".split()) == 0
    return json.loads(capsys.readouterr().out)


def test_train_adapt_calibrate_and_compare(capsys):
    cosine = result(capsys, "--mean train.npz --output cosine.txt")
    assert (cosine["trials"], cosine["targets"], cosine["speakers"]) == (2556, 180, 12)
    assert cosine["eer_interval"][0] < cosine["eer"] < cosine["eer_interval"][1]
    assert "cllr" not in cosine

    assert backend.main(["train", "train.npz", "--output", "b", "--text"]) == 0
    plda = result(capsys, f"{MODELS} --compare cosine.txt --report report.html")
    assert plda["eer"] < 0.7 * cosine["eer"]
    assert plda["compared"]["cosine.txt"]["eer"] == cosine["eer"]
    assert f"{plda['eer']:.2%}" in Path("report.html").read_text()

    assert backend.main(f"calibrate test.npz trials --far 0.05 --output c {MODELS}".split()) == 0
    calibrated = result(capsys, f"{MODELS} --calibration c")
    assert calibrated["cllr"] <= plda["cllr"] + 1e-3
    assert 0.049 < calibrated["false_accept_rate"] <= 0.05

    adapt = "adapt test.npz --transform b/transform.mat --plda b/plda --output b --overwrite"
    assert backend.main(adapt.split()) == 0
    assert plda["cllr"] != result(capsys, MODELS)["cllr"] < 1


def test_unlabelled_trials_print_scores(capsys):
    assert score.main(["test.npz", "pairs"]) == 0
    lines = capsys.readouterr().out.splitlines()
    first, second = np.load("test.npz")["embeddings"][:2]
    assert len(lines) == 2556
    assert lines[0].split()[:2] == ["s0/0.wav", "s0/1.wav"]
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert float(lines[0].split()[2]) == pytest.approx(cosine, abs=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("test.npz trials --backend plda", "needs --plda"),
        ("test.npz trials --output trials", "would overwrite"),
        ("test.npz trials --output .", "--output . is a folder"),
        ("test.npz trials --enrol-by scores", "List them in --enrol"),
        ("test.npz pairs --report r.html", "need labelled trials"),
        ("test.npz trials --p-target 5", "between 0 and 1"),
        ("test.npz trials --plda trials", "not a PLDA model"),
        ("trials test.npz", "test.npz"),
        ("absent.npz trials", "Cannot read absent.npz"),
    ],
)
def test_mistakes_exit_with_2(capsys, flags, message):
    assert score.main(flags.split()) == 2
    assert message in capsys.readouterr().err


def test_python_gives_what_the_commands_do_from_files_or_from_memory(capsys):
    trained = train_backend("train.npz", "b")
    assert (trained.embeddings, trained.speakers) == (360, 60)
    from_files = library.score("test.npz", Path("trials"), bootstrap=50, **trained.files)
    assert from_files.summary() == result(capsys, MODELS)
    test, trials = read_embeddings("test.npz"), read_trials("trials")
    from_memory = library.score(test, trials, backend=trained.backend, bootstrap=0)
    np.testing.assert_allclose(from_memory.scores, from_files.scores, atol=1e-3)
    assert from_memory.eer == pytest.approx(from_files.eer)
    with pytest.raises(TypeError, match="Did you mean 'enrol'"):
        library.score(test, trials, enroll="list")
    with pytest.raises(UserError, match="`backend=plda` needs `plda`"):
        library.score(test, trials, backend="plda")


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("score test.npz trials --bootstrap 0 --output b/scores.csv", "b/scores.csv"),
        ("score test.npz trials --bootstrap 0 --report b/report.html", "b/report.html"),
        ("backend calibrate test.npz trials --far 0.1 --output b/c.json", "b/c.json"),
        ("backend train test.npz --output b --overwrite", "b"),
    ],
)
def test_a_full_disk_is_named_and_nothing_is_lost(capsys, words, name):
    train_backend("train.npz", "b")
    before = {path: path.read_bytes() for path in Path("b").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))  # Room for a mean and a transform.
    try:
        message = refusal(capsys, *words.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"Cannot write {name}: File too large" in message
    assert {path: path.read_bytes() for path in Path("b").iterdir()} == before


def test_help_imports_no_numpy_and_scoring_no_tensorflow():
    program = (
        "import sys; from tfspk.cli import backend, score; assert 'numpy' not in sys.modules;"
        "assert score.main(['test.npz', 'trials']) == 0; "
        "assert not {'tensorflow', 'scipy', 'sklearn', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
