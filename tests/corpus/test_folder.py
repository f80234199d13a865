import subprocess
import sys

import numpy as np
import pytest
import soundfile

from tfspk.audio.waveform import Audio
from tfspk.base.errors import UserError
from tfspk.corpus import NO_SESSION, Origin, open_corpus, open_sounds


def test_ids_speakers_and_sessions_come_from_the_layout(tmp_path, write_wav, write_files):
    names = ["Zoë B/day 1/deep/a.WAV", "Zoë B/day 1/b.wav", "al/day 1/c.Wav", "al/d.wav"]
    written = {name: write_wav(name) for name in names}
    for hidden in ["al/._c.wav", ".cache/e.wav"]:
        write_wav(hidden)
    corpus = open_corpus(write_files(README_txt="notes"))
    assert list(corpus.ids) == sorted(names)
    assert corpus.label_names == ("Zoë B", "al")
    assert corpus.labels.tolist() == [0, 0, 1, 1]
    assert corpus.sessions.tolist() == [0, 0, NO_SESSION, 1]
    assert corpus.content == Audio(16000)
    for row, name in enumerate(corpus.ids):
        np.testing.assert_array_equal(corpus.read(row, 3900, 500), written[name][3900:])


def test_real_speech(real_data):
    corpus = open_corpus(real_data / "speech/dev")
    assert (len(corpus), len(corpus.label_names)) == (300, 15)
    trials = (real_data / "speech/dev-trials.txt").read_text().splitlines()
    assert {name for trial in trials for name in trial.split()[1:]} <= set(corpus.ids)


def test_linked_folders_are_followed_but_not_in_circles(tmp_path, write_wav):
    write_wav("data/al/a.wav")
    write_wav("elsewhere/b.wav")
    (tmp_path / "data/bo").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/al/up").symlink_to(tmp_path / "data")
    assert list(open_corpus(tmp_path / "data").ids) == ["al/a.wav", "bo/b.wav"]


def test_upsampling_gives_one_warning_and_the_origin_keeps_the_rate(tmp_path, write_wav, caplog):
    for name in ["al/a.wav", "al/b.wav"]:
        write_wav(name, rate=8000)
    corpus = open_corpus(tmp_path)
    assert corpus.lengths.tolist() == [4000, 4000]
    assert corpus.origin(1) == Origin(str(tmp_path / "al/b.wav"), 8000)
    (warning,) = caplog.messages
    assert "has 2 recordings at 8000 Hz" in warning


def test_bad_files_are_an_error_or_are_handed_over(tmp_path, write_wav):
    write_wav("al/good.wav")
    (tmp_path / "al/text.mp3").write_text("not audio")
    (tmp_path / "al/zero.wav").touch()
    (tmp_path / "al/dangling.wav").symlink_to(tmp_path / "gone")
    soundfile.write(tmp_path / "al/header.wav", np.zeros(0), 16000)
    with pytest.raises(UserError, match=r"(?s)text\.mp3 is unreadable.*tfspk-prepare"):
        open_corpus(tmp_path)
    rejects = []
    assert list(open_corpus(tmp_path, on_reject=rejects.append).ids) == ["al/good.wav"]
    assert {reject.id: reject.reason for reject in rejects} == {
        "al/dangling.wav": "unreadable",
        "al/header.wav": "empty",
        "al/text.mp3": "unreadable",
        "al/zero.wav": "empty",
    }


def test_files_without_a_speaker_open_only_as_unlabelled(tmp_path, write_wav):
    write_wav("a.wav")
    write_wav("hum/b.wav")
    with pytest.raises(UserError, match=r"without a speaker: a\.wav"):
        open_corpus(tmp_path)
    with pytest.raises(UserError, match="one recording"):
        open_corpus(tmp_path / "a.wav")
    for corpus in (open_corpus(tmp_path, need_speakers=False), open_sounds(tmp_path, 16000)):
        assert (list(corpus.ids), corpus.labelled) == (["a.wav", "hum/b.wav"], False)
    assert list(open_corpus(tmp_path / "a.wav", need_speakers=False).ids) == ["a.wav"]


def test_too_little_data_is_named(tmp_path, write_wav):
    with pytest.raises(UserError, match="does not exist"):
        open_corpus(tmp_path / "typo")
    with pytest.raises(UserError, match="holds no audio files"):
        open_corpus(tmp_path)
    write_wav("al/a.wav")
    with pytest.raises(UserError, match=r"one speaker only \(al\)"):
        open_corpus(tmp_path).require_speakers(2)
    write_wav("bo/a.wav")
    open_corpus(tmp_path).require_speakers(2)


def test_importing_loads_no_heavy_library():
    heavy = {"tensorflow", "av", "kaldiio", "scipy", "sklearn"}
    code = f"import sys, tfspk.corpus; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("folders", "deeper"),
    [
        (["DR1/FCJF0", "DR1/MDAC0", "DR2/FAEM0"], "DR1"),
        (["data/id00001", "data/id00002", "eval/test"], "data"),
        (["north/spk1", "north/spk2", "south/spk3", "south/spk4"], "north"),
        (["id10001/1zcIwhmdeo4", "id10001/7gWzIy6yIIk", "al/day 1", "al/day 2"], None),
    ],
)
def test_speakers_a_level_deeper_get_a_hint(tmp_path, write_wav, caplog, folders, deeper):
    for folder in folders:
        write_wav(f"{folder}/a.wav")
    open_corpus(tmp_path)
    assert [f"such as {tmp_path}/{deeper}," in line for line in caplog.messages] == [True] * bool(
        deeper
    )
