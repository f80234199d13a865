from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk.base.spreadsheets import as_plain_text, without_guard, write_csv
from tfspk.corpus.manifests.delimited import parse_delimited
from tfspk.scoring.clip_facts import read_groups, read_speakers
from tfspk.scoring.score_files import read_scores, write_scores
from tfspk.scoring.trials import Trials, read_trials, write_trials


@pytest.mark.parametrize("cell", ["=1+1", "+a", "-a", "@a", "  =a", "\n=a", "\ta", "\ra"])
def test_a_possible_formula_gets_an_apostrophe(cell):
    assert as_plain_text(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["", "a=b", " a", "1-2"])
def test_other_text_is_unchanged(cell):
    assert as_plain_text(cell) == cell


NAMES = [
    "-007",
    "'-007",
    "''-007",
    "=1+1",
    "@bo",
    "'t Hooft",
    "'",
    "''",
    "-",
    "N/A",
    "'N/A",
    "a'-b",
]


@given(st.text("'-= \ta/N"))
def test_the_guard_can_always_be_undone(name):
    assert without_guard(as_plain_text(name)) == name


def test_names_come_back_from_a_manifest(tmp_path):
    for name in ("-a.wav", "'-a.wav"):
        (tmp_path / name).touch()
    rows = [["-a.wav", name, name] for name in NAMES] + [["'-a.wav", "bo", "last"]]
    write_csv(path := tmp_path / "list.csv", [["path", "speaker", "utterance_id"], *rows])
    clips, _ = parse_delimited(path, need_speakers=True)
    assert [[Path(str(clip.location)).name, clip.speaker, clip.id] for clip in clips] == rows


def test_names_come_back_from_tables_of_speakers_and_trials(tmp_path):
    write_csv(path := tmp_path / "a.csv", [["clip", "speaker"], *zip(NAMES, NAMES, strict=True)])
    assert read_speakers(path) == read_groups(path, "speaker") == {name: name for name in NAMES}
    write_csv(path, [["enrol", "test"], *([name, "x"] for name in NAMES)])
    trials = read_trials(path)
    assert list(trials.ids[trials.enrol]) == NAMES


@pytest.mark.parametrize("name", ["scores.csv", "scores.txt"])
def test_names_come_back_from_a_score_file(tmp_path, name):
    rows = np.arange(len(NAMES), dtype=np.int32)
    trials = Trials(np.array(NAMES, object), rows, rows[::-1])
    write_scores(tmp_path / name, trials, rows / 4)
    assert list(read_scores(tmp_path / name, trials)) == list(rows / 4)
    write_trials(tmp_path / "trials.txt", trials)
    assert set(read_trials(tmp_path / "trials.txt").ids) == set(NAMES)
