import struct

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile

from tfspk.base.errors import UserError
from tfspk.corpus import BadUtterance
from tfspk.corpus.audio import convert, ogg, probe, read_audio
from tfspk.corpus.audio.resampling import resample_part

RATE = 16000


def sweep(seconds, rate=RATE):
    """A rising tone: no part looks like another, and its value is known at any rate."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 * time + 30 * time**2))).astype(np.float32)


def encode(path, samples, rate, codec, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def assert_crops_match(path, starts, tolerance=1e-6):
    recording, whole = probe(str(path)), read_audio(path, RATE)
    assert len(whole) == recording.length(RATE)
    for start in (start % len(whole) for start in starts):
        expected = whole[start : start + 3000]
        crop = recording.read(RATE, start, len(expected))
        np.testing.assert_allclose(crop, expected, atol=tolerance, err_msg=f"{path} at {start}")
    return whole


@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a.wav", 16000, "PCM_16"),
        ("a.wav", 44100, "PCM_24"),
        ("a.wav", 8000, "DOUBLE"),
        ("a.flac", 48000, "PCM_24"),
        ("a.aiff", 22050, "PCM_16"),
        ("a.w64", 96000, "FLOAT"),
    ],
)
def test_lossless_files_give_the_same_waveform(tmp_path, name, rate, subtype):
    stereo = sweep(1, rate)[:, None] * [0.5, 1.5]
    soundfile.write(tmp_path / name, stereo, rate, subtype)
    whole = assert_crops_match(tmp_path / name, [0, 1, 777, 9001, -300, -1])
    assert whole.dtype == np.float32
    np.testing.assert_allclose(whole[300:-300], sweep(1)[300:-300], atol=2e-4)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "options", "delay"),
    [
        ("a.mp3", "libmp3lame", 22050, {}, 0),
        ("no-index.mp3", "libmp3lame", 16000, {"write_xing": "0"}, 1105),
        ("a.m4a", "aac", 16000, {}, 0),
        ("lossless.m4a", "alac", 16000, {}, 0),
        ("a.opus", "libopus", 16000, {}, 0),
        ("a.webm", "libopus", 48000, {}, 0),
    ],
)
def test_compressed_crops_equal_the_whole(tmp_path, name, codec, rate, options, delay):
    encode(tmp_path / name, sweep(3.5, rate), rate, codec, **options)
    whole = assert_crops_match(tmp_path / name, [0, 501, 20000, 41234, -5000, -7])
    assert 0 <= len(whole) - 56000 < 2400
    assert np.corrcoef(whole[delay : delay + 56000], sweep(3.5))[0, 1] > 0.98


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.opus", "libopus")])
def test_seeks_far_into_a_recording_land_on_the_right_sample(tmp_path, name, codec):
    encode(tmp_path / name, sweep(32, 8000), 8000, codec)
    assert_crops_match(tmp_path / name, [490_001, -2000], tolerance=5e-3)


def test_vorbis_crops_in_the_last_page_are_exact(real_data):
    for path in sorted((real_data / "speech/dev").rglob("*.ogg"))[:6]:
        whole = assert_crops_match(path, [0, 300, 30000, -20000, -6000, -2500, -500], tolerance=0)
        np.testing.assert_array_equal(whole, soundfile.read(path, dtype="float32")[0])


def decode_otherwise(path):
    """The rate and mono samples according to FFmpeg, or to SciPy for big-endian WAV."""
    if "-be-" in path.name:
        rate, samples = wavfile.read(path)
        return rate, samples / 2**31
    with av.open(str(path)) as container:
        planar = av.AudioResampler("fltp")
        frames = [each for frame in container.decode(audio=0) for each in planar.resample(frame)]
    return frames[0].sample_rate, np.hstack([frame.to_ndarray() for frame in frames]).mean(axis=0)


def test_real_files_of_every_format(real_data):
    paths = sorted((real_data / "audio-formats").iterdir())
    assert len(paths) >= 13
    for path in paths:
        rate, expected = decode_otherwise(path)
        found = read_audio(path, rate)
        tolerance = 1e-3
        if "adpcm" in path.name:
            # The two libraries round differently, and only FFmpeg decodes a partial last block.
            tolerance, expected = 2e-2, expected[:895_500]
        np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=path.name)
        assert_crops_match(path, [5, 11111, -900])


def test_the_content_decides_and_not_the_name(tmp_path):
    wavfile.write(tmp_path / "a.mp3", RATE, np.array([16384, -8192], np.int16))
    assert read_audio(tmp_path / "a.mp3", RATE).tolist() == [0.5, -0.25]


@pytest.mark.parametrize("junk", [bytes(3000), b"LYRICSBEGIN" + b"la " * 99, b"TAG" + bytes(125)])
def test_tags_after_an_mp3_are_not_damage(tmp_path, junk):
    path = tmp_path / "a.mp3"
    encode(path, sweep(2), RATE, "libmp3lame")
    expected = read_audio(path, RATE)
    path.write_bytes(path.read_bytes() + junk)
    np.testing.assert_array_equal(read_audio(path, RATE)[: len(expected)], expected)


def test_all_streams_of_a_chained_ogg_are_read(tmp_path):
    for name in ("a.ogg", "b.ogg"):
        soundfile.write(tmp_path / name, sweep(1), RATE)
    chain = tmp_path / "chain.ogg"
    chain.write_bytes((tmp_path / "a.ogg").read_bytes() + (tmp_path / "b.ogg").read_bytes())
    assert len(read_audio(chain, RATE)) == pytest.approx(2 * RATE, abs=1024)


@pytest.mark.parametrize("name", ["a.wav", "a.aiff", "a.nist", "a.ogg", "a.mp3"])
def test_a_truncated_file_is_reported(tmp_path, caplog, name):
    path = tmp_path / name
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 4 * RATE), RATE)
    read_audio(path, RATE)
    assert not caplog.text
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert RATE < len(read_audio(path, RATE)) < 3 * RATE
    assert f"{name} is cut short" in caplog.text


def test_a_flac_header_that_claims_an_absurd_length_is_refused(tmp_path):
    path = tmp_path / "a.flac"
    soundfile.write(path, sweep(0.5), RATE)
    raw = bytearray(path.read_bytes())
    raw[22:26] = struct.pack(">I", 4_000_000_000)
    path.write_bytes(raw)
    with pytest.raises(BadUtterance, match=r"a.flac is unreadable: .* 4,000,000,000 samples"):
        probe(str(path))


def test_a_playlist_is_not_followed(tmp_path, write_wav):
    write_wav("other.wav")
    (tmp_path / "list.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(BadUtterance, match="unreadable"):
        read_audio(tmp_path / "list.m4a", RATE)


def test_values_that_are_not_finite_name_the_file(tmp_path):
    soundfile.write(tmp_path / "a.wav", [0.1, np.nan], RATE, "FLOAT")
    with pytest.raises(BadUtterance, match=r"a\.wav is not finite") as caught:
        read_audio(tmp_path / "a.wav", RATE)
    assert caught.value.reason == "not finite"


def test_convert_scales_integers_and_refuses_channels_first():
    assert convert(np.array([[16384, 0], [0, 0]], np.int16), RATE, RATE).tolist() == [0.25, 0]
    with pytest.raises(UserError, match="Transpose"):
        convert(np.zeros((2, 100)), RATE, RATE)


@given(
    rate=st.sampled_from([8000, 11024, 11025, 22050, 44100, 48000, 192000]),
    start=st.integers(0, 7999),
    count=st.integers(1, 2000),
)
def test_resampling_a_part_equals_that_part_of_the_whole(rate, start, count):
    noise = np.random.default_rng(0).uniform(-1, 1, rate // 2).astype(np.float32)
    expected = convert(noise, rate, RATE)[start : start + count]
    part = resample_part(lambda first, stop: noise[first:stop], rate, RATE, start, len(expected))
    np.testing.assert_allclose(part, expected, atol=1e-5)


@given(pieces=st.lists(st.just(b"OggS\0") | st.binary(max_size=40)))
def test_any_ending_of_an_ogg_file_parses(pieces):
    ending = ogg.read_ending(b"OggS\0" + bytes(22) + b"".join(pieces))
    assert ending.last_page_samples is None or ending.last_page_samples >= 0


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
@given(place=st.integers(0, 120), damage=st.binary(min_size=1, max_size=4))
def test_a_damaged_header_is_read_or_refused(tmp_path, name, place, damage):
    path = tmp_path / name
    soundfile.write(path, sweep(0.05), RATE)
    raw = path.read_bytes()
    path.write_bytes(raw[:place] + damage + raw[place + len(damage) :])
    try:
        assert len(read_audio(path, RATE)) == probe(str(path)).length(RATE)
    except BadUtterance as error:
        assert name in str(error)
