"""Kaldi's rspecifiers and wspecifiers, with kaldiio at the other end."""

import gc
import io
import os
import re
import sys
import tempfile
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

from tests.tiny import TINY
from tfspk.artifacts.card import Card
from tfspk.base.errors import UserError
from tfspk.config import load_params
from tfspk.config.inputs import Inputs
from tfspk.embedding.inputs import open_inputs
from tfspk.scoring.embeddings import Embeddings, Output

RANDOM = np.random.default_rng(0)
MATRICES = {
    key: RANDOM.standard_normal((rows, 3), np.float32) for key, rows in [("b", 4), ("é", 2)]
}
VECTORS = Embeddings(np.array(["b", "é"], object), np.float32([[1, 1e-12, -2], [0.1, 1 / 3, 7e9]]))
ON_AUDIO = Card(load_params(TINY), ("a",))
ON_FEATURES = Card(load_params(TINY), ("a",), Inputs(3))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files. The working folder holds the matrices in each form."""
    monkeypatch.chdir(tmp_path)
    kaldiio.save_ark("f.ark", MATRICES, scp="f.scp")
    kaldiio.save_ark("text", MATRICES, text=True)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def check_holds(corpus, expected):
    assert list(corpus.ids) == list(expected)
    for row, values in enumerate(expected.values()):
        assert_array_equal(corpus.read(row), values)


@pytest.mark.parametrize(
    "source",
    [
        *("ark:f.ark", "ark,s,cs:f.ark", "ark,t:text", "t,ark:text", "scp:f.scp", "f.ark", "f.scp"),
        *("-", "ark:-", "ark:", "scp,p:-", "ark:cat f.ark |", "scp:cat f.scp|"),
    ],
)
def test_features_are_read_and_nothing_is_left_behind(source, scratch, monkeypatch):
    piped = Path("f.scp" if "scp" in source else "f.ark").read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
    corpus = open_inputs(source, ON_FEATURES, allow_commands="|" in source)
    check_holds(corpus, MATRICES)
    assert corpus.name == source
    del corpus
    gc.collect()
    assert not list(scratch.iterdir())
    assert Path("f.ark").exists()


def test_a_pipe_given_as_a_file_is_read():
    reading, writing = os.pipe()
    os.write(writing, Path("f.ark").read_bytes())
    os.close(writing)
    check_holds(open_inputs(f"ark:/dev/fd/{reading}", ON_FEATURES), MATRICES)
    os.close(reading)


def test_audio_is_read_from_a_script_alone_and_from_an_archive():
    clips = {key: RANDOM.integers(-9999, 9999, 500, np.int16) for key in ("one", "two")}
    for key, clip in clips.items():
        soundfile.write(f"{key}.wav", clip, 16000)
    Path("wav.scp").write_text("one one.wav\ntwo two.wav\n")
    Path("segments").write_text("part one 0 0.01\n")
    kaldiio.save_ark("audio", {key: (16000, clip) for key, clip in clips.items()})
    for source in ("scp:wav.scp", "ark:audio"):
        check_holds(open_inputs(source, ON_AUDIO), {key: x / 32768 for key, x in clips.items()})
    assert list(open_inputs("wav.scp", ON_AUDIO).ids) == ["part"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ark:touch ran |", "allow_commands"),
        ("scp:piped", "scp:piped, line 1 is a shell command"),
        ("ark:missing", "Cannot read missing"),
        ("ark:empty", "'ark:empty' is empty"),
        ("ark:cut", "ark:cut is unreadable"),
        ("ark:twice", "ark:twice, line 3 repeats the id 'b'"),
        ("ark:f.scp", "not a float matrix"),
        ("scp:f.ark", "scp:f.ark is not a text file"),
        ("ark,x:f.ark", "the option 'x'"),
        ("ark,scp:f.ark,f.scp", "two tables"),
    ],
)
def test_a_bad_rspecifier_is_named(source, message, scratch):
    whole = Path("f.ark").read_bytes()
    files = {"empty": b"", "cut": whole[:-3], "twice": whole * 2, "piped": b"b touch ran |\n"}
    for name, content in files.items():
        Path(name).write_bytes(content)
    with pytest.raises(UserError, match=re.escape(message)):
        open_inputs(source, ON_FEATURES)
    assert not Path("ran").exists()
    assert not list(scratch.iterdir())


def test_a_command_that_fails_is_an_error_even_after_good_output():
    with pytest.raises(UserError, match="exited with status 3"):
        open_inputs("ark:cat f.ark; exit 3 |", ON_FEATURES, allow_commands=True)
    with pytest.raises(UserError, match="exited with status 3"):
        Output.parse("ark:| cat > out; exit 3", allow_commands=True).write(VECTORS)


def test_a_command_that_stops_reading_is_an_error():
    many = Embeddings(VECTORS.ids, np.ones((2, 500_000), np.float32))
    with pytest.raises(UserError, match="before it had read"):
        Output.parse("ark:| true", allow_commands=True).write(many)


def check_vectors(found):
    assert list(found) == list(VECTORS.ids)
    assert_array_equal([found[key] for key in found], VECTORS.vectors)


@pytest.mark.parametrize(
    "target", ["x.ark", "ark:x.ark", "ark,t:x.ark", "ark:| cat > x.ark", "-", "ark:-", "ark,t:-"]
)
def test_an_archive_is_written(target, capsysbinary):
    Output.parse(target, allow_commands="|" in target).write(VECTORS)
    written = capsysbinary.readouterr().out if target.endswith("-") else Path("x.ark").read_bytes()
    assert written.startswith(b"b  [ 1.0" if ",t" in target else b"b \0BFV ")
    check_vectors(dict(kaldiio.load_ark(io.BytesIO(written))))


@pytest.mark.parametrize("target", ["ark,scp:x.ark,x.scp", "ark,t,scp:new/x, x.scp"])
def test_a_script_is_written_beside_it(target):
    Output.parse(target).write(VECTORS)
    check_vectors(kaldiio.load_scp("x.scp"))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("ark:| touch ran", "allow_commands"),
        ("ark,scp:x.ark,| touch ran", "allow_commands"),
        ("ark:touch ran |", "to read from"),
        ("scp:x.scp", "archive first"),
        ("ark,scp:x.ark", "then a script"),
        ("ark,scp:-,x.scp", "archive file"),
        ("ark,scp:x,./x", "twice"),
        ("ark:tmp", "is a folder"),
        ("x.txt", ".npz or .ark"),
    ],
)
def test_a_bad_wspecifier_is_refused_before_any_work(target, message):
    with pytest.raises(UserError, match=re.escape(message)):
        Output.parse(target)


def test_an_id_with_a_space_cannot_become_two_kaldi_fields():
    spaced = Embeddings(np.array(["a", "b c"], object), VECTORS.vectors)
    with pytest.raises(UserError, match="white space"):
        Output.parse("ark:x.ark").write(spaced)
    assert not Path("x.ark").exists()


@pytest.mark.parametrize(("source", "named"), [("scp:list", "list"), ("ark:audio", "audio")])
def test_a_warning_names_the_users_own_file(source, named, scratch, caplog):
    clip = RANDOM.integers(-9999, 9999, 500, np.int16)
    soundfile.write("phone.wav", clip, 8000)
    Path("list").write_text("one phone.wav\n")
    kaldiio.save_ark("audio", {"one": (8000, clip)})
    open_inputs(source, ON_AUDIO)
    assert caplog.messages[0].startswith(f"{named} has 1 recording at 8000 Hz")
    assert str(scratch) not in caplog.text
