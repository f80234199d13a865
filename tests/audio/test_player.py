"""A recording is what a player would play: its default track, on its clock."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile

from tests.audio.media import RATE, Track, sweep, write
from tfspk.audio import probe, read_audio
from tfspk.audio.clock import Gap, find_gaps
from tfspk.audio.waveform import open_clip
from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus

SOUND = sweep(3)
OTHER = sweep(3, base=1500)


def opened(clip, sample_rate=RATE, **options):
    return open_clip(clip, sample_rate, **options)


def time_of(part, samples):
    """The second at which `part` sounds within `samples`, by cross-correlation."""
    size = 1 << (len(samples) + len(part)).bit_length()
    match = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(part, size).conj())
    assert match.max() > 0.4 * part @ part
    return match.argmax() / RATE


def shifted(after, by):
    return lambda time: time + by * (time >= after)


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "mov"])
@pytest.mark.parametrize("default", [0, 1])
def test_the_default_track_is_read(tmp_path, suffix, default):
    sounds = [SOUND, OTHER]
    tracks = [Track(sound, default=place == default) for place, sound in enumerate(sounds)]
    decoded = read_audio(write(tmp_path / f"a.{suffix}", *tracks, video_from=0), RATE)
    assert np.corrcoef(decoded[: len(SOUND)], sounds[default])[0, 1] > 0.98


def test_all_tracks_are_mixed_or_kept_apart_on_one_clock(tmp_path):
    stereo = Track(np.stack([sweep(1, 48000, base=1500)] * 2, axis=1), "flac", rate=48000)
    stereo.clock, stereo.default = shifted(0, 2.5), True
    path = write(tmp_path / "a.mkv", Track(SOUND, "flac"), stereo)
    expected = np.stack([np.pad(SOUND, (0, 8000)), np.pad(OTHER[:RATE], (40000, 0))], axis=1)
    apart, mixed = opened(path, all_tracks=True, mono=False), opened(path, all_tracks=True)
    assert np.abs(apart.read() - expected).mean() < 1e-4
    assert np.abs(mixed.read() - expected.mean(axis=1)).mean() < 1e-4
    np.testing.assert_allclose(apart.read(39000, 12000), apart.read()[39000:51000], atol=1e-5)
    assert mixed.origin.gaps == ((0, 2.5),)


def test_one_track_keeps_its_own_channels(tmp_path):
    path = write(tmp_path / "a.mkv", Track(np.stack([SOUND, OTHER], axis=1), "flac"))
    decoded = opened(path, all_tracks=True, mono=False).read()
    np.testing.assert_allclose(decoded.T, [SOUND, OTHER], atol=1e-4)


def test_too_many_tracks_are_refused_only_if_all_are_wanted(tmp_path):
    path = write(tmp_path / "a.mka", *[Track(SOUND[:1600], "pcm_s16le")] * 17)
    assert len(opened(path)) == 1600
    with pytest.raises(UserError, match="17 audio tracks, and the limit is 16"):
        opened(path, all_tracks=True)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mkv", "libopus"), ("a.mp4", "aac"), ("a.mov", "pcm_s16le"), ("a.ts", "aac")],
)
def test_sound_that_starts_after_the_picture_is_on_the_pictures_clock(tmp_path, name, codec):
    zero = 600 if name == "a.ts" else 0  # A broadcast's clock starts anywhere.
    path = write(tmp_path / name, Track(SOUND, codec, shifted(-1, zero + 5)), video_from=zero)
    waveform = opened(path)
    assert time_of(SOUND, waveform.read()) == pytest.approx(5, abs=0.01)
    assert waveform.origin.gaps == (pytest.approx((0, 5), abs=0.07),)
    for start in (100, 78000, 120000):
        crop = waveform.read(start, 4000)
        np.testing.assert_allclose(crop, waveform.read()[start : start + 4000], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.ts", "aac"), ("a.webm", "libopus"), ("a.mp3", "libmp3lame"), ("a.wma", "wmav2")],
)
def test_a_clock_that_starts_anywhere_adds_no_silence(tmp_path, name, codec):
    track = Track(SOUND, codec, shifted(-1, 5000), options={"b": "32000"})
    waveform = opened(write(tmp_path / name, track))
    assert waveform.origin.gaps == ()
    assert len(waveform) == pytest.approx(len(SOUND), abs=2100)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.webm", "libopus", {}),
        ("no-duration.webm", "libopus", {"live": "1"}),
        ("a.m4a", "aac", {}),
        ("fragments.mp4", "aac", {"movflags": "frag_keyframe+delay_moov"}),
        ("a.flv", "aac", {}),
        ("a.ts", "aac", {"pes_payload_size": "0"}),
        ("a.opus", "libopus", {"page_duration": "20000"}),
    ],
)
def test_a_gap_in_the_time_stamps_is_silence(tmp_path, name, codec, options):
    waveform = opened(write(tmp_path / name, Track(SOUND, codec, shifted(1.5, 9)), **options))
    decoded = waveform.read()
    before, after = time_of(SOUND[:RATE], decoded), time_of(SOUND[2 * RATE :], decoded)
    assert before < 0.07
    assert after - before == pytest.approx(11, abs=0.01)
    assert not decoded[2 * RATE : 10 * RATE].any()
    ((start, end),) = waveform.origin.gaps
    assert (start, end - start) == pytest.approx((1.55, 9), abs=0.1)
    for first in (170000, 20000, 50000):
        crop = waveform.read(first, 9000)
        np.testing.assert_allclose(crop, decoded[first : first + 9000], atol=1e-5)


def test_the_gaps_of_a_part_count_from_its_start(tmp_path):
    path = write(tmp_path / "a.mka", Track(SOUND, "pcm_s16le", shifted(1.28, 4)))
    assert opened(f"{path}@1-3").origin.gaps == (pytest.approx((0.28, 2), abs=0.07),)
    assert opened(f"{path}@6-").origin.gaps == ()


def test_joined_broadcasts_play_one_after_the_other(tmp_path):
    parts = [
        write(tmp_path / "part.ts", Track(sound, clock=shifted(-1, start))).read_bytes()
        for sound, start in [(SOUND, 20), (OTHER, 900), (SOUND, 3)]
    ]
    waveform = opened(b"".join(parts))
    assert waveform.origin.gaps == ()
    assert time_of(OTHER, waveform.read()) == pytest.approx(3.1, abs=0.1)


def test_a_change_of_rate_and_channels_midway_is_played(tmp_path):
    stereo = np.stack([sweep(3, 48000, base=1500)] * 2, axis=1)
    tracks = Track(SOUND), Track(stereo, rate=48000)
    decoded = opened(b"".join(write(tmp_path / "a.aac", x).read_bytes() for x in tracks)).read()
    assert time_of(OTHER, decoded) == pytest.approx(3.1, abs=0.05)
    assert decoded[4 * RATE : 5 * RATE].std() == pytest.approx(OTHER.std(), rel=0.05)


def test_an_absurd_time_stamp_adds_no_silence_and_is_named(tmp_path, caplog):
    path = write(tmp_path / "a.webm", Track(SOUND, "libopus", shifted(1.5, 40 * 3600)))
    assert len(opened(path)) == len(SOUND)
    assert "a.webm has time stamps that jump by hours" in caplog.text


POSITIONS = np.arange(500) * 320
REGULAR = POSITIONS / RATE


@pytest.mark.parametrize(
    "times",
    [
        REGULAR + np.random.default_rng(0).uniform(0, 0.15, 500),
        np.ceil(REGULAR / 0.5 + 1e-9) * 0.5 - 0.48,
        np.where((REGULAR > 3) & (REGULAR < 4), 4, REGULAR),
        np.where(POSITIONS == 32000, 1e9, REGULAR),
        np.where(POSITIONS == 96000, 0, REGULAR),
        REGULAR % 4,
    ],
    ids=["jitter", "bursts", "held up", "one far ahead", "one far behind", "restarts"],
)
def test_unsteady_time_stamps_add_no_silence(times):
    assert find_gaps(times, POSITIONS.tolist(), RATE) == ((), False)


def test_a_gap_after_a_restart_keeps_its_length():
    times = REGULAR - 3 * (REGULAR >= 3) + 2 * (REGULAR >= 7)
    assert find_gaps(times, POSITIONS.tolist(), RATE) == ((Gap(112000, 144000, 112000),), False)


def test_many_small_losses_keep_the_clock():
    gaps, _ = find_gaps(REGULAR * 1.25, POSITIONS.tolist(), RATE)
    assert sum(gap.stop - gap.start for gap in gaps) / RATE == pytest.approx(2.5, abs=0.2)


def test_many_long_gaps_cannot_add_up_to_days():
    gaps, is_broken = find_gaps(REGULAR + 3000 * np.arange(500), POSITIONS.tolist(), RATE)
    assert (len(gaps), is_broken) == (1, True)


@pytest.mark.parametrize(
    ("mark", "rate", "speech", "comfort"),
    [(b"#!AMR\n", 8000, (7, 31), (8, 5)), (b"#!AMR-WB\n", 16000, (2, 32), (9, 5))],
)
def test_pauses_in_amr_keep_their_length(tmp_path, mark, rate, speech, comfort):
    random = np.random.default_rng(0)

    def frames(kind, size, count):
        return b"".join(bytes([kind << 3 | 4]) + random.bytes(size) for _ in range(count))

    pause = frames(*comfort, 1) + frames(15, 0, 24)
    content = mark + pause + frames(*speech, 25) + pause + frames(*speech, 25) + pause
    halves = opened(content, sample_rate=rate).read().reshape(5, rate // 2)
    assert halves.any(axis=1).tolist() == [False, True, False, True, False]
    # A 3GP packet may hold several frames, though FFmpeg writes that for wide band only.
    for together in (1, 5) if rate == 16000 else (1,):
        with av.open(io.BytesIO(content)) as bare, av.open(str(tmp_path / "a.3gp"), "w") as file:
            stream = file.add_stream_from_template(bare.streams.audio[0], opaque=True)
            singles = [bytes(packet) for packet in bare.demux() if packet.size]
            for first in range(0, len(singles), together):
                packet = av.Packet(b"".join(singles[first : first + together]))
                packet.stream, packet.time_base = stream, Fraction(1, 50)
                packet.pts, packet.dts, packet.duration = first, first, together
                file.mux(packet)
        np.testing.assert_array_equal(read_audio(tmp_path / "a.3gp", rate), halves.ravel())


@pytest.mark.parametrize(
    ("name", "subtype", "rate"),
    [
        *[(f"a.{suffix}", "ULAW", 8000) for suffix in ("ulaw", "MULAW", "PCMU", "ul", "mu")],
        *[(f"a.{suffix}", "ALAW", 8000) for suffix in ("alaw", "PCMA", "al")],
        *[("a.sln", "PCM_16", 8000), ("a.sln16", "PCM_16", 16000), ("a.sln44", "PCM_16", 44100)],
        *[("a.r16", "PCM_16", 16000), ("a.GSM", "GSM610", 8000), ("a.vox", "VOX_ADPCM", 8000)],
    ],
)
def test_a_telephone_systems_suffix_gives_the_format(tmp_path, name, subtype, rate):
    sound, path = np.pad(sweep(1, rate), (rate // 5, 0)), tmp_path / name
    soundfile.write(path, sound, rate, subtype, format="RAW")
    with path.open("rb") as file:
        waveforms = opened(path, sample_rate=rate), opened(file, sample_rate=rate)
    for waveform in waveforms:
        assert waveform.origin.sample_rate == rate
        assert np.corrcoef(waveform.read(), sound)[0, 1] > 0.98
        np.testing.assert_array_equal(waveform.read(3001, 778), waveform.read()[3001:3779])


@pytest.mark.parametrize(
    ("name", "codec", "rate", "options"),
    [
        ("a.G722", "g722", 16000, {}),
        ("a.g726-32", "g726le", 8000, {"b": "32000"}),
        ("a.g726-24", "g726le", 8000, {"b": "24000"}),
    ],
)
def test_adpcm_without_a_header_is_read(tmp_path, name, codec, rate, options):
    sound = sweep(1, rate)
    path = write(tmp_path / name, Track(sound, codec, rate=rate, options=options), format=codec)
    decoded, delay = read_audio(path, rate), 22 if codec == "g722" else 0
    assert len(decoded) == pytest.approx(rate, abs=8)
    assert np.corrcoef(decoded[delay:7000], sound[: 7000 - delay])[0, 1] > 0.98


def test_mu_law_that_begins_like_an_mp3_has_the_standards_values(tmp_path):
    (tmp_path / "a.ulaw").write_bytes(b"\xff\xfb\x90\x00\x80" * 400)
    assert (read_audio(tmp_path / "a.ulaw", 8000)[:5] * 32768).tolist() == [
        0,
        32,
        15996,
        -32124,
        32124,
    ]


@pytest.mark.parametrize("name", ["a.ulaw", "a.gsm", "a.sln16", "a.g722", "a.raw", "a.wav49"])
@pytest.mark.parametrize("format", ["WAV", "FLAC", "MP3"])
def test_a_header_wins_over_the_suffix(tmp_path, name, format):
    soundfile.write(tmp_path / name, sweep(0.5, 22050), 22050, format=format)
    assert np.corrcoef(read_audio(tmp_path / name, 22050)[:11025], sweep(0.5, 22050))[0, 1] > 0.98


def test_an_ambiguous_suffix_gets_a_command_and_text_is_not_played(tmp_path):
    (tmp_path / "my call.PCM").write_bytes((SOUND * 32767).astype("<i2").tobytes())
    with pytest.raises(UserError, match=r"no header.*ffmpeg -f s16le .* FILE FILE\.wav") as refused:
        opened(tmp_path / "my call.PCM")
    assert "my call" not in refused.value.message
    command = r"ffmpeg -f s16le -ar 8000 -ac 1 -i '.*my call.PCM' '.*my call.PCM.wav'"
    with pytest.raises(UserError, match=f"has no header.*{command}"):
        open_corpus(tmp_path / "my call.PCM", need_speakers=False)
    (tmp_path / "app.sln").write_text("Microsoft Visual Studio Solution File\n")
    with pytest.raises(UserError, match="it holds text"):
        opened(tmp_path / "app.sln")


def test_too_many_channels_are_refused():
    def with_channels(count):
        soundfile.write(file := io.BytesIO(), np.full((100, count), 0.25), RATE, format="WAV")
        return opened(file)

    assert with_channels(64).read().tolist() == [0.25] * 100
    with pytest.raises(UserError, match="1,000 channels, and the limit is 64"):
        with_channels(1000)


@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libopus"), ("a.mp3", "libmp3lame")])
def test_a_long_file_is_not_measured_past_the_limit(tmp_path, name, codec):
    path = write(tmp_path / name, Track(sweep(10, 8000), codec, rate=8000))
    assert 1 < probe(str(path), until=1).length(RATE) / RATE < 6
    with pytest.raises(UserError, match=f"{name} is too long: it lasts over the limit of 1 s"):
        opened(path, max_seconds=1)
    part = opened(f"{path}@5-6", max_seconds=1).read()
    np.testing.assert_allclose(part, read_audio(path, RATE)[5 * RATE : 6 * RATE], atol=1e-5)
