"""Whatever names a recording: a folder, a file, or a part or a channel of one."""

import numpy as np
import pytest
import soundfile

from tests.audio.media import RATE, Track, sweep, write
from tfspk.audio.recording import _warn_once_of_upsampling
from tfspk.audio.waveform import open_clip
from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus
from tfspk.corpus.folder import audio_files, is_audio_file


@pytest.mark.parametrize(
    ("ending", "start", "stop", "channel"),
    [
        ("#1", 0, None, 1),
        ("#A", 0, None, 0),
        ("@0.5-1.250#1", 8000, 20000, 1),
        ("#right@.5-", 8000, None, 1),
        ("@-1#0", 0, 16000, 0),
    ],
)
def test_a_part_or_a_channel_is_a_clip(tmp_path, write_wav, ending, start, stop, channel):
    samples = write_wav("a@b#c.wav", seconds=2, channels=2)
    name = tmp_path / f"a@b#c.wav{ending}"
    assert is_audio_file(name)
    for clip in (open_clip(str(name), RATE), open_corpus(name, need_speakers=False).waveform(0)):
        np.testing.assert_array_equal(clip.read(), samples[start:stop, channel])


def test_a_file_that_has_the_whole_name_wins(tmp_path, write_wav):
    whole, namesake = write_wav("a.wav", seconds=2), write_wav("a.wav@0-1")
    np.testing.assert_array_equal(open_clip(tmp_path / "a.wav@0-1", RATE).read(), namesake)
    np.testing.assert_array_equal(open_clip(tmp_path / "a.wav@1-2", RATE).read(), whole[RATE:])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.wav@3-4", "no sample from 3 s to 4 s"),
        ("a.wav@0.2-0.1", "no sample from 0.2 s to 0.1 s"),
        ("a.wav#1", "1 channel, counted from 0, and none numbered 1"),
        ("b.wav@0-1", "No such file"),
    ],
)
def test_a_part_that_is_not_there_is_refused(tmp_path, write_wav, name, message):
    write_wav("a.wav")
    with pytest.raises(UserError, match=message):
        open_clip(tmp_path / name, RATE)


def test_every_kind_of_clip_keeps_to_the_longest_length(tmp_path, write_wav):
    samples, path = write_wav("a.wav", seconds=2), tmp_path / "a.wav"
    for clip in (samples, path, path.read_bytes(), open_clip(path, RATE)):
        assert len(open_clip(clip, RATE, max_seconds=2)) == 2 * RATE
        with pytest.raises(UserError, match=r"too long: it lasts over the limit of 1\.5 s"):
            open_clip(clip, RATE, max_seconds=1.5)


def test_an_array_at_an_absurd_rate_is_refused():
    with pytest.raises(UserError, match="from 1,000 to 768,000"):
        open_clip(sweep(1), RATE, 16)


def test_telephone_clips_get_one_warning_in_all(tmp_path, write_wav, caplog):
    _warn_once_of_upsampling.cache_clear()
    for name in ("a.wav", "b.wav"):
        write_wav(name, rate=8000)
        open_clip(tmp_path / name, RATE)
        open_clip((tmp_path / name).read_bytes(), RATE)
    assert caplog.messages == [
        "Audio recorded at 8000 Hz is upsampled to 16000 Hz, so its upper frequencies are missing."
    ]


def test_whatever_is_read_when_named_is_read_in_a_folder(tmp_path, write_wav, caplog):
    for name in ("a.wav", "no suffix", "upload.bin", "deep/b.wav49"):
        write_wav(name)
    soundfile.write(tmp_path / "c.gsm", sweep(0.2), 8000, "GSM610", format="RAW")
    soundfile.write(tmp_path / "d.SLN16", sweep(0.2), RATE, "PCM_16", format="RAW")
    soundfile.write(tmp_path / "e.sf", sweep(0.2), RATE, format="IRCAM")
    for name in ("f.ts", "g.mkv"):
        write(tmp_path / name, Track(sweep(0.5)), video_from=0)
    recordings = sorted(str(x.relative_to(tmp_path)) for x in tmp_path.rglob("*") if x.is_file())
    for name in ("README", "player.ts", "app.sln", "a.lab"):
        (tmp_path / name).write_text("Zoë said so.\n", encoding="utf-8")
    (tmp_path / "notes").write_text("Zoë said so.\n", encoding="utf-16")
    for name in ("cover.jpg", ".DS_Store", "._a.wav"):
        (tmp_path / name).write_bytes(bytes(range(256)))
    assert list(open_corpus(tmp_path, sample_rate=8000, need_speakers=False).ids) == recordings
    assert "left out" not in caplog.text


def test_what_may_be_sound_is_not_left_out_in_silence(tmp_path, write_wav, caplog):
    for name in ("a.wav", ".b.wav"):
        write_wav(name)
    for name in ("c.raw", "d.siren14"):
        (tmp_path / name).write_bytes(bytes(range(256)))
    assert list(audio_files(tmp_path)) == ["a.wav"]
    assert "3 files that may be sound, left out: .b.wav, c.raw, d.siren14." in caplog.text


def test_a_video_without_sound_is_named_and_stops_no_training(tmp_path, write_wav, caplog):
    write_wav("al/a.wav")
    path = write(tmp_path / "al/mute.mkv", video_from=0)
    assert list(open_corpus(tmp_path).ids) == ["al/a.wav"]
    assert "left out 1 silent utterance: al/mute.mkv" in caplog.text
    with pytest.raises(UserError, match="is silent: it has no audio track"):
        open_clip(path, RATE)
