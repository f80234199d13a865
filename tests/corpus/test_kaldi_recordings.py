import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk.audio.waveform import Audio, Features
from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus


def test_segments_cut_recordings_and_name_sessions(write_wav, write_files, caplog):
    one, two = write_wav("my wav/one.wav", 1), write_wav("two.wav", 1, channels=2)
    folder = write_files(
        wav_scp="r1 my wav/one.wav\r\nr2\ttwo.wav  \r\n",
        segments="a r1 0.25 0.5\nb r1 0.5 -1\nc r2 0.75 1.5 1",
        utt2spk="a s\nb s\nc s",
    )
    corpus = open_corpus(folder)
    assert corpus.sessions.tolist() == [0, 0, 1]
    for row, expected in enumerate([one[4000:8000], one[8000:], two[12000:, 1]]):
        np.testing.assert_array_equal(corpus.read(row), expected)
    (warning,) = caplog.messages
    assert f"c by 0.50 s ({folder}/segments, line 3)" in warning


def test_paths_may_start_from_the_recipes_root(tmp_path, write_wav):
    write_wav("downloads/a.wav")
    folder = tmp_path / "data/train"
    folder.mkdir(parents=True)
    (folder / "wav.scp").write_text("a downloads/a.wav")
    assert open_corpus(folder, need_speakers=False).lengths.tolist() == [4000]


def test_commands_run_only_when_allowed(tmp_path, monkeypatch, write_wav, write_files):
    monkeypatch.chdir(tmp_path)
    samples = write_wav("a.wav")
    write_files(wav_scp=f"a touch ran; cat '{tmp_path}/a.wav' |", utt2spk="a s")
    with pytest.raises(UserError, match=r"wav\.scp, line 1 is a shell command.*allow_commands"):
        open_corpus(tmp_path)
    assert not (tmp_path / "ran").exists()
    np.testing.assert_array_equal(open_corpus(tmp_path, allow_commands=True).read(0), samples)
    write_files(wav_scp="a echo no disk >&2; exit 3 |")
    with pytest.raises(UserError, match=r"status 3 \(no disk\)"):
        open_corpus(tmp_path, allow_commands=True)


def test_a_directory_with_both_gives_features_unless_audio_is_preferred(real_data):
    folder = real_data / "kaldi/data-dirs/mini_librispeech2"
    corpus = open_corpus(folder)
    assert (corpus.content, corpus.lengths.tolist()) == (Features(13), [1987, 693, 969])
    with pytest.raises(UserError, match="allow_commands"):
        open_corpus(folder, prefer="audio")
    assert open_corpus(real_data / "kaldi/wav.scp").content == Audio(16000)


@pytest.mark.skipif(not shutil.which("sox"), reason="the directory's commands need sox")
def test_a_real_piped_directory_with_an_overrunning_segment(real_data, caplog):
    folder = real_data / "kaldi/data-dirs/mini_librispeech2"
    corpus = open_corpus(folder, prefer="audio", allow_commands=True)
    assert corpus.lengths.tolist() == [318240 - 16000, 111200, 155360]
    assert corpus.read(0).std() > 0.1
    (warning,) = caplog.messages
    assert "lbi-3536-23268-0000 by 1.00 s" in warning


@pytest.mark.parametrize(
    ("segment", "message"),
    [
        ("a r 0.2 0.1", "line 1 is 'a r 0.2 0.1'"),
        ("a r 0 nan", "line 1 is 'a r 0 nan'"),
        ("a r 0,1 0,2", "line 1 is 'a r 0,1 0,2'"),
        ("a other 0 1", "line 1 names the recording 'other'"),
        ("a r 5 6", "line 1: .* lasts 0.25 s and has no sample from 5 s"),
        ("a r 0 0.1 1", "line 1: .* none numbered 1"),
    ],
)
def test_bad_segments(write_wav, write_files, segment, message):
    write_wav("r.wav")
    with pytest.raises(UserError, match=message):
        open_corpus(write_files(wav_scp="r r.wav", segments=segment, utt2spk="a s"))


@given(start=st.floats() | st.floats(0, 0.3), end=st.floats() | st.floats(0, 0.3))
def test_any_times_give_that_part_or_an_error(write_wav, write_files, start, end):
    samples = write_wav("r.wav")
    folder = write_files(wav_scp="r r.wav", segments=f"a r {start} {end}", utt2spk="a s")
    try:
        found = open_corpus(folder).read(0)
    except UserError as error:
        assert "segments, line 1" in str(error)
    else:
        stop = None if end == -1 else round(min(end, 1) * 16000)
        np.testing.assert_array_equal(found, samples[round(start * 16000) : stop])
