"""What scoring's outputs may replace, and who may read them."""

import numpy as np
import pytest

import tfspk
from tests.commands import refusal
from tfspk.scoring import report
from tfspk.scoring.embeddings import Embeddings, Output
from tfspk.scoring.trials import Trials

IDS = np.array([f"s{row % 6}/{row}" for row in range(60)], object)
EMBEDDINGS = Embeddings(IDS, np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32))
ENROL, TEST = np.triu_indices(20, 1)
TRIALS = Trials(IDS, ENROL, TEST, ENROL % 6 == TEST % 6)


@pytest.mark.parametrize("form", ["{}/a.npz", "{}/a.ark", "ark,scp:{0}/a.ark,{0}/a.scp"])
def test_embeddings_are_private(tmp_path, form):
    Output.parse(form.format(tmp_path)).write(EMBEDDINGS)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_a_report_with_audio_is_private(tmp_path):
    found = tfspk.score(EMBEDDINGS, TRIALS, bootstrap=0)
    report.write_report(tmp_path / "a.html", found, "", lambda name: b"sound")
    assert (tmp_path / "a.html").stat().st_mode & 0o777 == 0o600


def test_a_failed_report_leaves_the_scores_as_they_were(tmp_path):
    (scores := tmp_path / "scores.txt").write_text("old")
    targets = Trials(IDS, ENROL, TEST, np.ones(len(TEST), bool))
    with pytest.raises(tfspk.UserError, match="both targets and impostors"):
        tfspk.score(EMBEDDINGS, targets, output=scores, report=tmp_path / "a.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("action", ["train", "adapt"])
def test_a_back_end_replaces_files_only_if_told_to(tmp_path, capsys, action):
    (mean := tmp_path / "mean.vec").write_text("Kaldi's")
    said = refusal(capsys, "backend", action, tmp_path / "unread.npz", "--output", tmp_path)
    assert "mean.vec already exists" in said
    assert "--overwrite" in said
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Kaldi's"]
    getattr(tfspk, f"{action}_backend")(EMBEDDINGS, tmp_path, overwrite=True)
    assert mean.read_bytes().startswith(b"\0B")


def test_embeddings_past_the_limit_are_refused(tmp_path, monkeypatch):
    Output.parse(f"{tmp_path}/a.npz").write(EMBEDDINGS)
    monkeypatch.setattr("tfspk.scoring.embeddings._MOST_BYTES", 100)
    with pytest.raises(tfspk.UserError, match="Split the embeddings"):
        tfspk.score(tmp_path / "a.npz", TRIALS)
