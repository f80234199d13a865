"""Which files diarizing reads and writes, and which it leaves alone."""

import pytest
import soundfile

import tfspk
from tests.commands import refusal, run
from tests.diarization.talk import PLAIN
from tests.examples import STORED
from tests.spectral import RATE
from tfspk import UserError
from tfspk.diarization import outputs
from tfspk.diarization.diarize import Diarizer
from tfspk.diarization.formats.rttm import read_rttm


@pytest.fixture
def calls(people, tmp_path):
    (tmp_path / "calls").mkdir()
    for name, clips in zip("abc", people, strict=True):
        soundfile.write(tmp_path / f"calls/{name}.wav", clips[0], RATE)
    return tmp_path / "calls"


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(Diarizer, "open", lambda *_: pytest.fail("A recording was opened."))


@pytest.mark.parametrize("kind", outputs.FORMATS)
def test_a_derived_name_replaces_nothing(model, calls, no_work, kind):
    (calls / f"c.{kind}").write_text("mine")
    with pytest.raises(UserError, match=rf"c\.{kind} already exists.*overwrite"):
        tfspk.diarize(model, calls, calls, format=kind, **PLAIN)
    assert (calls / f"c.{kind}").read_text() == "mine"


def test_a_namesake_that_is_run_apart_needs_overwrite(calls, tmp_path, capsys):
    (calls / "b.wav").rename(tmp_path / "a.wav")
    diarize = "diarize", STORED / "export.onnx", "--no-segmentation", "--output", tmp_path / "out"
    run(capsys, *diarize, calls / "a.wav")
    first = (tmp_path / "out/a.rttm").read_text()
    assert "--overwrite" in refusal(capsys, *diarize, tmp_path / "a.wav")
    assert (tmp_path / "out/a.rttm").read_text() == first
    run(capsys, *diarize, tmp_path / "a.wav", "--overwrite")
    assert (tmp_path / "out/a.rttm").read_text() != first


def test_a_file_named_in_full_is_replaced_unless_it_is_an_input(model, calls):
    words = calls / "a.srt"
    words.write_text("1\n00:00:00,000 --> 00:00:01,000\nHello\n")
    for output, more in [(words, {}), (calls, {"format": "srt", "overwrite": True})]:
        with pytest.raises(UserError, match="in use"):
            tfspk.diarize(model, calls / "a.wav", output, transcript=words, **more, **PLAIN)
    assert "Hello" in words.read_text()
    tfspk.diarize(model, calls / "a.wav", words, **PLAIN)
    assert "Hello" not in words.read_text()


@pytest.mark.parametrize("output", ["a.wav/out", "a.wav/out.rttm"])
def test_an_unwritable_output_is_found_before_the_work(model, calls, no_work, output):
    with pytest.raises(UserError, match="Cannot write"):
        tfspk.diarize(model, calls, calls / output, **PLAIN)


def test_only_the_page_that_holds_audio_is_private(model, calls, tmp_path):
    tfspk.diarize(model, calls / "a.wav", tmp_path, format=["html", "rttm"], **PLAIN)
    assert (tmp_path / "a.html").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "a.rttm").stat().st_mode == (calls / "a.wav").stat().st_mode


def test_each_result_is_written_once(model, calls, tmp_path, monkeypatch):
    formatted, original = [], outputs.rttm_text
    monkeypatch.setattr(outputs, "rttm_text", lambda x: formatted.append(x) or original(x))
    tfspk.diarize(model, calls, tmp_path / "all.rttm", **PLAIN)
    assert [found.recording for found in formatted] == list(read_rttm(tmp_path / "all.rttm"))
    assert len(formatted) == 3


def test_the_others_are_printed_when_one_file_fails(calls, capsys):
    (calls / "b.wav").write_text("no sound")
    printed = run(capsys, "diarize", STORED / "export.onnx", calls, "--no-segmentation", status=2)
    assert {line.split()[1] for line in printed.out.splitlines()} == {"a", "c"}


def test_a_folder_gives_whatever_is_read_when_named(model, calls, people):
    soundfile.write(calls / "d.gsm", people[0][1], RATE, "GSM610", format="RAW")
    assert [found.recording for found in tfspk.diarize(model, calls, **PLAIN)] == list("abcd")


def test_parts_of_one_file_get_names_of_their_own(model, calls, tmp_path):
    parts = [f"{calls}/a.wav@0.5-2", f"{calls}/a.wav@0-1"]
    results = tfspk.diarize(model, parts, tmp_path / "out", **PLAIN)
    assert [found.seconds for found in results] == [1.5, 1]
    assert set(read_rttm(tmp_path / "out")) == {"a@0.5-2", "a@0-1"}
    assert (tmp_path / "out/a@0.5-2.rttm").exists()
