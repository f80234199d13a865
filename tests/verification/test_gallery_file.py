import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tfspk.base.errors import UserError
from tfspk.verification.gallery_file import (
    ClipSource,
    EmbeddingOrigin,
    Enrolled,
    EnrolledClip,
    GalleryFile,
)
from tfspk.verification.voiceprint import Voiceprint

MODEL = EmbeddingOrigin("model")
WRITER = """
import sys
from pathlib import Path
import numpy as np
from tfspk.base.errors import UserError
from tfspk.verification.gallery_file import ClipSource, EnrolledClip, GalleryFile, EmbeddingOrigin
from tfspk.verification.verdict import Voiceprint

folder, name, fingerprint = sys.argv[1:]
assert "tensorflow" not in sys.modules
print("ready", flush=True)
sys.stdin.readline()
random = np.random.default_rng(list(name.encode()))
for number in range(60):
    own, shared = random.normal(size=8), np.eye(60)[number]
    clips = [(name, np.resize(own, 60)), ("both", shared)]
    clips = [EnrolledClip(who, ClipSource(name), Voiceprint(vector, 1)) for who, vector in clips]
    try:
        GalleryFile(Path(folder) / f"{number // 6}.db").add(EmbeddingOrigin(fingerprint), clips)
    except UserError as error:
        assert "another model" in str(error), error
"""


def clip(speaker, seed=0, seconds=2.0):
    vector = np.random.default_rng(seed).standard_normal(4, np.float32)
    return EnrolledClip(speaker, ClipSource(f"{seed}.wav"), Voiceprint(vector, seconds))


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


@pytest.fixture
def file(tmp_path):
    file = GalleryFile(tmp_path / "people.db")
    assert file.add(MODEL, [clip("Ada", 1), clip("Ada", 2, 1.5), clip("Bo", 3)]) == 3
    return file


def test_clips_are_kept_listed_and_erased(file):
    assert file.speakers() == {"Ada": Enrolled(2, 3.5), "Bo": Enrolled(1, 2)}
    secret = clip("Ada", 2).voiceprint.vector
    assert_array_equal(file.enrolled_clips("model").vectors[1], secret)
    assert secret.tobytes() in file.path.read_bytes()
    assert file.remove("Ada") == 2
    assert list(file.speakers()) == ["Bo"]
    assert secret.tobytes() not in file.path.read_bytes()
    assert list(file.path.parent.iterdir()) == [file.path]
    with pytest.raises(UserError, match="'Boo' is not enrolled"):
        file.remove("Boo")


def test_a_clip_counts_once_for_a_speaker(file):
    nearly = clip("Ada", 1)
    nearly.voiceprint.vector[0] += 1e-5
    assert file.add(MODEL, [nearly, clip("Ada", 4), clip("Ada", 4), clip("Bo", 1)]) == 2


@pytest.mark.parametrize("name", ["007", "1e3", "'); DROP TABLE clips; --", "%", "李 明", "NULL"])
def test_a_name_stays_text(file, name):
    file.add(MODEL, [clip(name)])
    assert set(file.speakers()) == {"Ada", "Bo", name}
    assert file.remove(name) == 1
    assert set(file.speakers()) == {"Ada", "Bo"}


def test_two_spellings_of_an_accent_are_one_speaker(file):
    file.add(MODEL, [clip("Zoe\u0308", 1), clip("Zo\u00eb ", 2)])
    assert file.speakers()["Zo\u00eb"].clips == 2


@pytest.mark.parametrize("name", ["", " ", "a\nb", "\x1b[2J", "\udcff", "unknown", 7])
def test_a_bad_name_adds_nothing(file, name):
    with pytest.raises(UserError, match="name"):
        file.add(MODEL, [clip("Cy"), clip(name)])
    assert "Cy" not in file.speakers()


def test_another_model_can_neither_read_nor_write(file):
    before = file.path.read_bytes()
    for attempt in (
        file.enrolled_clips,
        file.require_model,
        lambda other: file.add(EmbeddingOrigin(other), [clip("Cy")]),
    ):
        with pytest.raises(UserError, match=r"another model \(model; this is other\)"):
            attempt("other")
    assert file.path.read_bytes() == before


def test_a_newer_format_is_refused(file):
    execute(file.path, "PRAGMA user_version = 99")
    for attempt in (file.speakers, lambda: file.add(MODEL, [clip("Cy")])):
        with pytest.raises(UserError, match=r"format version 99.*Upgrade"):
            attempt()


def test_damage_is_reported(file):
    execute(file.path, "UPDATE clips SET embedding = x'00'")
    with pytest.raises(UserError, match="damaged embedding"):
        file.enrolled_clips("model")


@pytest.mark.parametrize("content", [b"x", b"RIFF" * 100, None])
def test_another_file_is_left_alone(tmp_path, content):
    path = tmp_path / "other"
    path.write_bytes(content) if content else execute(path, "CREATE TABLE orders (id)")
    before = path.read_bytes()
    with pytest.raises(UserError, match="gallery"):
        GalleryFile(path).add(MODEL, [clip("Cy")])
    assert path.read_bytes() == before


def test_reading_makes_no_file_and_an_empty_file_is_an_empty_gallery(tmp_path):
    file = GalleryFile(tmp_path / "people.db")
    with pytest.raises(UserError, match="There is no gallery"):
        file.speakers()
    assert not file.path.exists()
    file.path.touch()
    assert file.speakers() == {}
    with pytest.raises(UserError, match="Nobody"):
        file.enrolled_clips("model")
    assert file.add(MODEL, [clip("Cy")]) == 1


def test_sqlites_special_names_are_ordinary_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    GalleryFile(Path(":memory:")).add(MODEL, [clip("Cy")])
    assert list(GalleryFile(tmp_path / ":memory:").speakers()) == ["Cy"]


@pytest.mark.parametrize("second_model", ["model", "other"])
def test_two_processes_create_and_fill_the_same_galleries(tmp_path, second_model):
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, str(tmp_path), name, fingerprint],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for name, fingerprint in [("first", "model"), ("second", second_model)]
    ]
    for writer in writers:
        assert writer.stdout.readline() == b"ready\n"
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait() == 0
    for number in range(10):
        speakers = GalleryFile(tmp_path / f"{number}.db").speakers()
        assert {each.clips for each in speakers.values()} == {6}
        assert len(speakers) == (3 if second_model == "model" else 2)
