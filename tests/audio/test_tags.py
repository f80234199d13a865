import numpy as np
import pytest

from tests.audio.media import RATE, Track, sweep, write
from tfspk.audio import read_audio


@pytest.mark.parametrize(
    ("name", "codec", "video_from"),
    [
        ("a.mp3", "libmp3lame", None),
        ("a.m4a", "aac", None),
        ("a.webm", "libopus", None),
        ("a.mkv", "aac", 0),
        ("a.mp4", "aac", 0),
        ("a.avi", "libmp3lame", 0),
    ],
)
def test_a_tag_that_is_not_utf8_changes_nothing(tmp_path, name, codec, video_from):
    path = write(tmp_path / name, Track(sweep(0.5), codec), title="Renée", video_from=video_from)
    expected, raw = read_audio(path, RATE), path.read_bytes()
    assert "Renée".encode() in raw
    path.write_bytes(raw.replace("Renée".encode(), "Renéée".encode("latin-1")))
    np.testing.assert_array_equal(read_audio(path, RATE), expected)
    assert len(expected) == pytest.approx(RATE / 2, abs=2400)
