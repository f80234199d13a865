"""The audit and the clustering leave other people's files alone."""

import pytest

import tfspk
from tfspk.curation import findings


@pytest.fixture
def data(people, written):
    return written({f"p{n}/{k}.wav": people[n][k] for n in range(2) for k in range(3)})


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["report.html", "cleaned.csv", "duplicates.csv"])
def test_an_audit_is_refused_before_it_reads_anything(model, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(tfspk.UserError, match=f"{name} already exists"):
        tfspk.audit(model, tmp_path / "no such corpus", tmp_path)
    assert contents(tmp_path) == {name: "mine"}


def test_an_audit_deletes_nothing_and_fails_whole(model, data, tmp_path, monkeypatch):
    (folder := tmp_path / "audit").mkdir()
    mine = dict.fromkeys(["shared_with_test.csv", "duplicates.csv"], "mine")
    for name, text in mine.items():
        (folder / name).write_text(text)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(findings, "write_manifest", None)
        tfspk.audit(model, data, folder, overwrite=True)
    assert contents(folder) == mine
    tfspk.audit(model, data, folder, overwrite=True)
    assert contents(folder)["shared_with_test.csv"] == "mine"
    assert contents(folder)["duplicates.csv"].startswith("clip,other_clip")
    assert (folder / "report.html").stat().st_mode & 0o777 == 0o600


def test_a_clustering_replaces_only_a_clustering(model, data, tmp_path):
    tfspk.cluster(model, data, path := tmp_path / "speakers.csv", speakers=1)
    tfspk.cluster(model, data, path, speakers=2)
    found = path.read_text()
    assert "speaker2" in found
    for mine in (found.replace("speaker2", "Ada"), "month,total\n", "path,speaker,age\n"):
        path.write_text(mine)
        with pytest.raises(tfspk.UserError, match="already exists"):
            tfspk.cluster(model, data, path)
        assert path.read_text() == mine
    tfspk.cluster(model, data, path, speakers=2, overwrite=True)
    assert path.read_text() == found


def test_an_audit_past_its_limit_is_refused(model, data, monkeypatch):
    monkeypatch.setattr("tfspk.curation.audit._MOST_COMPARED", 2)
    with pytest.raises(tfspk.UserError, match="up to 3 clips each"):
        tfspk.audit(model, data)
