import gc
import io
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile

from tfspk.audio import convert, decoded_buffer, probe, read_audio
from tfspk.audio.locations import Buffer
from tfspk.audio.ogg import ogg_ending
from tfspk.audio.resampling import resample_part
from tfspk.base.errors import UnusableAudio, UserError
from tfspk.corpus.clips import ListedUtterance, index_clips
from tfspk.corpus.table import ReadOptions

RATE = 16000
UNLABELLED = ReadOptions(need_speakers=False)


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
    if name == "a.mp3":  # PyAV 19 writes a tag that understates the encoder's delay by 529 samples.
        soundfile.write(tmp_path / name, sweep(3.5, rate), rate)
    else:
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
        frames = [part for frame in container.decode(audio=0) for part in planar.resample(frame)]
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
    with pytest.raises(UnusableAudio, match=r"a.flac is unreadable: .* 4,000,000,000 samples"):
        probe(str(path))


def test_a_playlist_is_not_followed(tmp_path, write_wav):
    write_wav("other.wav")
    (tmp_path / "list.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(UnusableAudio, match="unreadable"):
        read_audio(tmp_path / "list.m4a", RATE)


def test_values_that_are_not_finite_name_the_file(tmp_path):
    soundfile.write(tmp_path / "a.wav", [0.1, np.nan], RATE, "FLOAT")
    with pytest.raises(UnusableAudio, match=r"a\.wav is not finite") as caught:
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


@given(chunks=st.lists(st.just(b"OggS\0") | st.binary(max_size=40)))
def test_any_ending_of_an_ogg_file_parses(chunks):
    ending = ogg_ending(io.BytesIO(b"OggS\0" + bytes(22) + b"".join(chunks)))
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
    except UnusableAudio as error:
        assert name in str(error)


def waveform_of(location):
    recording = probe(location)
    return recording.read(RATE, 0, recording.length(RATE))


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.opus", "libopus"), ("a.aac", "aac")],
        *[("a.mp3", "libmp3lame"), ("a.m4a", "aac"), ("a.webm", "libopus"), ("a.wv", "wavpack")],
    ],
)
def test_a_file_in_memory_reads_as_it_does_from_the_disk(tmp_path, name, codec):
    encode(path := tmp_path / name, sweep(3), RATE, codec)
    in_memory = index_clips(
        "upload", [ListedUtterance("a", Buffer("upload", path.read_bytes()))], UNLABELLED
    )
    np.testing.assert_array_equal(in_memory.read(0), read_audio(path, RATE))
    np.testing.assert_allclose(in_memory.read(0, 40000), in_memory.read(0)[40000:], atol=1e-6)


def wav_bytes(samples, subtype="PCM_16", **options):
    soundfile.write(file := io.BytesIO(), samples, RATE, subtype, **{"format": "WAV", **options})
    return file.getvalue()


def with_sizes(raw, whole, data):
    order, at = "big" if raw.startswith(b"RIFX") else "little", raw.index(b"data") + 4
    return raw[:4] + whole.to_bytes(4, order) + raw[8:at] + data.to_bytes(4, order) + raw[at + 4 :]


@given(
    subtype=st.sampled_from(["PCM_16", "PCM_24", "PCM_U8", "FLOAT", "ULAW", "IMA_ADPCM", "GSM610"]),
    whole=st.sampled_from([0, 8, 36, 1036, 2**31 - 1, 2**32 - 1]),
    data=st.sampled_from([0, 1, 1000, 10**7, 2**31 - 1, 2**32 - 1]),
    endian=st.sampled_from(["LITTLE", "BIG"]),
)
def test_a_wav_is_read_whole_whatever_its_sizes_say(subtype, whole, data, endian):
    raw = wav_bytes(sweep(2), subtype, endian=endian if subtype == "PCM_16" else "FILE")
    expected = soundfile.read(io.BytesIO(raw), 2 * RATE, dtype="float32")[0]
    found = waveform_of(Buffer("a", with_sizes(raw, whole, data)))
    np.testing.assert_array_equal(found[: 2 * RATE], expected)


def test_only_a_size_that_is_out_of_date_gets_a_warning(tmp_path, caplog):
    path, raw, rf64 = tmp_path / "a.wav", wav_bytes(sweep(1)), wav_bytes(sweep(1), format="RF64")
    for streamed in (with_sizes(raw, 0, 0), rf64[:20] + bytes(24) + rf64[44:]):
        path.write_bytes(streamed)
        np.testing.assert_allclose(assert_crops_match(path, [0, 9000]), sweep(1), atol=1e-4)
    assert not caplog.text
    path.write_bytes(with_sizes(raw, 1036, 1000))
    assert len(index_clips("calls", [ListedUtterance("a", str(path))], UNLABELLED).read(0)) == RATE
    assert "a.wav is longer than its header says" in caplog.text


@pytest.mark.parametrize(
    "trailer",
    [b"iXML" + struct.pack("<I", 9000) + b"<a>" * 3000, b"ID3" + b"x" * 9000, bytes(9000), b"junk"],
    ids=["chunk", "tag", "padding", "junk"],
)
def test_what_follows_a_wavs_audio_is_not_played(trailer):
    assert probe(Buffer("a", wav_bytes(sweep(1)) + trailer)).header.samples == RATE


def test_a_wav_with_only_tags_is_empty():
    with pytest.raises(UnusableAudio, match="a is empty"):
        probe(Buffer("a", wav_bytes(sweep(0)) + b"LIST\4\0\0\0INFO"))


@pytest.mark.parametrize("coding", ["ulaw,embedded-shorten-v2.00", "pcm,embedded-wavpack-v1.0"])
def test_packed_sphere_names_its_coding_and_a_remedy(coding):
    fields = "channel_count -i 2\nsample_count -i 16000\nsample_rate -i 8000\nsample_n_bytes -i 1"
    header = f"NIST_1A\n   1024\n{fields}\nsample_coding -s{len(coding)} {coding}\nend_head\n"
    with pytest.raises(UnusableAudio, match=f"{coding}.*sph2pipe"):
        probe(Buffer("call.sph", header.encode().ljust(1024) + b"ajkg\x02" + bytes(4000)))


@pytest.fixture(scope="module", params=["a.webm", "a.aac", "gsm.wav"])
def unseekable(request, tmp_path_factory):
    """A path, and its samples at its own rate."""
    path = tmp_path_factory.mktemp("unseekable") / request.param
    if path.suffix == ".wav":
        soundfile.write(path, sweep(12, 8000), 8000, "GSM610")
    else:
        encode(path, sweep(12, 8000), 8000, "aac" if path.suffix == ".aac" else "libopus")
    return str(path), read_audio(path, probe(str(path)).header.sample_rate)


def passes_to_read(path, whole, order, monkeypatch, threads=2):
    """How often a decoder starts, to read 20 overlapping chunks in this order."""
    recording, hop, passes = probe(path), len(whole) // 21, []
    opened = recording.decoder._opened
    monkeypatch.setattr(recording.decoder, "_opened", lambda *a: passes.append(a) or opened(*a))

    def check(number):
        found = recording.read(recording.header.sample_rate, number * hop, 2 * hop)
        np.testing.assert_array_equal(found, whole[number * hop :][: 2 * hop])

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(check, order))
    return len(passes)


def test_a_file_that_cannot_seek_is_decoded_once_in_any_order(unseekable, monkeypatch):
    order = np.random.default_rng(0).permutation(20).tolist()
    assert passes_to_read(*unseekable, order, monkeypatch) == 1
    gc.collect()
    assert not decoded_buffer._buffers


def test_a_short_buffer_wraps_around_and_rewinds(unseekable, monkeypatch):
    monkeypatch.setattr(decoded_buffer, "_MAX_BUFFER_BYTES", 4 * (len(unseekable[1]) // 2))
    monkeypatch.setattr("tfspk.audio.recording._LONGEST_BLOCK", 4096)
    # A second thread could fall further behind than the buffer reaches.
    assert passes_to_read(*unseekable, [0, 1, 2, 7, 8, 9, 10], monkeypatch, threads=1) == 1
    recording = probe(unseekable[0])
    for start in (len(unseekable[1]) - 100, 50):
        found = recording.read(recording.header.sample_rate, start, 100)
        np.testing.assert_array_equal(found, unseekable[1][start : start + 100])


def test_with_no_room_for_a_buffer_the_file_is_still_read(unseekable, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert passes_to_read(*unseekable, [3, 1], monkeypatch) == 2


def test_reading_common_formats_imports_nothing_heavy(tmp_path):
    paths = [tmp_path / f"a.{suffix}" for suffix in ("wav", "flac", "ogg")]
    for path in paths:
        soundfile.write(path, np.tile(sweep(1)[:, None], 2), 8000)
    script = (
        "import sys; from tfspk.corpus import open_corpus\n"
        "for path in sys.argv[1:]: open_corpus(path, need_speakers=False).read(0)\n"
        "heavy = {'av', 'scipy', 'kaldiio', 'rich', 'tensorflow', 'pooch'} & {*sys.modules}\n"
        "assert not heavy, heavy"
    )
    subprocess.run([sys.executable, "-c", script, *paths], check=True)
