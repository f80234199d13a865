"""Recordings with several channels or tracks, a late start, or gaps."""

import json

import numpy as np
import pytest
import soundfile

from tests.audio import media
from tests.diarization.talk import PLAIN, conversation, errors, side_of
from tests.spectral import RATE
from tfspk import Turn, UserError
from tfspk.diarization.alignment import on_players_clock
from tfspk.diarization.turns import Cue


@pytest.fixture(scope="module")
def talk(people):
    samples, turns = conversation(people, [0, 1, 0, 1])
    return samples.astype(np.float32), turns


def track(samples, codec="pcm_s16le", **options):
    return media.Track(samples, codec, rate=RATE, **options)


@pytest.mark.parametrize("by_channel", [False, True])
def test_all_audio_tracks_are_heard(model, talk, tmp_path, by_channel):
    path = media.write(tmp_path / "screen.mkv", *(track(side_of(*talk, who)) for who in (0, 1)))
    found = model.diarize(path, by_channel=by_channel, **PLAIN)
    assert found.speakers == ["speaker1", "speaker2"]
    assert errors(found, talk[1])["der"] < 0.1


@pytest.mark.parametrize("codec", ["pcm_s16le", "aac", "libopus"])
@pytest.mark.parametrize(("gain", "delay"), [(1, 0), (-1, 0), (0.1, 0), (0.5, 160)])
def test_channels_with_the_same_sound_are_refused(model, talk, tmp_path, codec, gain, delay):
    both = np.column_stack([talk[0], gain * np.roll(talk[0], delay)]).astype(np.float32)
    path = media.write(tmp_path / "call.mkv", track(both, codec))
    with pytest.raises(UserError, match="hold the same sound"):
        model.diarize(path, by_channel=True, **PLAIN)


def test_a_mix_beside_one_of_its_sides_is_refused(model, talk):
    with pytest.raises(UserError, match=r"Channel 1 .* also holds all of channel 2"):
        model.diarize(np.column_stack([talk[0], side_of(*talk, 1)]), by_channel=True, **PLAIN)


@pytest.mark.parametrize("echoes", [(0, 0), (0.2, 0.2), (0.2, 0), (0.45, 0.45)])
@pytest.mark.parametrize("seconds", [99, 4.6])  # By 4.6 s, the second person has said one word.
def test_a_true_call_passes(model, talk, echoes, seconds):
    first, second = (side_of(*talk, who) for who in (0, 1))
    second[round(seconds * RATE) :] = 0
    sides = [first + echoes[0] * np.roll(second, 400), second + echoes[1] * np.roll(first, 400)]
    found = model.diarize(np.column_stack(sides), by_channel=True, **PLAIN)
    assert found.speakers == ["speaker1", "speaker2"]
    assert sum(found.talking_seconds.values()) < sum(end - start for start, end, _ in talk[1]) + 1


def test_a_silent_channel_is_nobody(model, talk):
    sides = np.column_stack([np.zeros(len(talk[0])), side_of(*talk, 0)])
    assert model.diarize(sides, by_channel=True, **PLAIN).speakers == ["speaker2"]


@pytest.mark.parametrize("transcript_clock", ["shortened", "player's"])
@pytest.mark.parametrize("gap_before", [0, 2])  # A late start, or a gap before the third turn.
def test_turns_and_words_are_on_the_players_clock(
    model, talk, tmp_path, caplog, gap_before, transcript_clock
):
    caplog.set_level("INFO", "tfspk")
    samples, turns = talk
    gap_at = turns[gap_before].start - 0.4 if gap_before else -1

    def played(seconds):
        return seconds + 3.5 * (seconds >= gap_at)

    path = media.write(tmp_path / "clip.mkv", track(samples, clock=played), video_from=0)
    true = [Turn(played(start), played(end), who) for start, end, who in turns]
    written = turns if transcript_clock == "shortened" else true
    lines = [{"start": start, "end": end, "text": who} for start, end, who in written]
    (tmp_path / "words.json").write_text(json.dumps({"segments": lines}))
    found = model.diarize(path, transcript=tmp_path / "words.json", **PLAIN)
    assert errors(found, true)["der"] < 0.1
    assert [cue.speaker for cue in found.transcript] == ["speaker1", "speaker2"] * 2
    starts = [cue.start for cue in found.transcript]
    assert starts == pytest.approx([turn.start for turn in true], abs=0.05)
    assert ("are not moved" in caplog.text) == (transcript_clock == "player's")


def test_a_cue_that_strays_over_a_gap_is_not_stretched_across_it():
    cues = [Cue(5, 10.2, "before"), Cue(9.9, 15, "after", words=(Cue(9.9, 10.4, "after"),))]
    turns = [Turn(5, 10, "a"), Turn(17, 22, "b")]
    before, after = on_players_clock(cues, [(10, 17)], turns)
    assert (before[:2], after[:2], after.words[0][:2]) == ((5, 10.2), (16.9, 22), (16.9, 17.4))


def test_a_transcript_of_the_whole_file_is_cut_to_a_part(model, talk, tmp_path):
    samples, turns = talk
    soundfile.write(tmp_path / "call.wav", samples, RATE)
    lines = [{"start": turn.start, "end": turn.end, "text": str(n)} for n, turn in enumerate(turns)]
    (tmp_path / "words.json").write_text(json.dumps({"segments": lines}))
    part = f"{tmp_path}/call.wav@{turns[1].start - 0.3:.3f}-{turns[2].end + 0.3:.3f}"
    found = model.diarize(part, transcript=tmp_path / "words.json", speakers=2, **PLAIN)
    assert [(cue.text, cue.speaker) for cue in found.transcript] == [
        ("1", "speaker1"),
        ("2", "speaker2"),
    ]
    assert found.transcript[0].start == pytest.approx(0.3, abs=0.01)
