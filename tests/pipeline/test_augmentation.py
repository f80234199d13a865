import numpy as np
import pytest
import soundfile
from scipy import signal

from tests.pipeline.corpora import batches_of, corpus_of, numbered, tones
from tfspk import UserError
from tfspk.pipeline.augment import change_speed

PITCHES = [440, 700, 1300, 2100]


def spectrum(waveform):
    return np.abs(np.fft.rfft(waveform * np.hanning(len(waveform)), 2**17))


def pitch_of(waveform):
    return spectrum(waveform).argmax() * 16000 / 2**17


def decibels(first, second):
    return 10 * np.log10(np.mean(first**2, axis=-1) / np.mean(second**2, axis=-1))


def before_and_after(corpus, **augment):
    return [batches_of(corpus, 1, frames=100, augment=options)[0] for options in ({}, augment)]


@pytest.mark.parametrize("speed", [0.5, 0.85, 0.9, 1.03, 1.1, 2.0])
def test_a_tone_at_another_speed_is_the_scaled_tone_at_every_sample(speed):
    found = change_speed(np.sin(0.3 * np.arange(4001)).astype(np.float32), speed).numpy()
    assert len(found) == int(4001 / speed)
    expected = np.sin(0.3 * speed * np.arange(len(found)))
    np.testing.assert_allclose(found[40:-40], expected[40:-40], atol=1e-3)


def test_each_speed_shifts_the_pitch():
    speeds, seen = [1.0, 0.9, 1.1], set()
    for batch in batches_of(tones(PITCHES), 3, frames=100, augment={"speeds": [0.9, 1.0, 1.1]}):
        rows = zip(batch["inputs"], batch["labels"], batch["speeds"], strict=True)
        for waveform, speaker, speed in rows:
            assert pitch_of(waveform) == pytest.approx(PITCHES[speaker] * speeds[speed], abs=1)
            assert waveform.std() == pytest.approx(0.1 / np.sqrt(2), rel=0.02)
            seen.add(speed)
    assert seen == {0, 1, 2}


@pytest.mark.parametrize("kind", ["noise", "music", "babble"])
def test_generated_sounds_are_added_at_the_stated_snr(kind):
    options = {f"{kind}_probability": 1, f"{kind}_snr": [7, 7]}
    clean, noisy = before_and_after(tones(PITCHES), **options)
    added = noisy["inputs"] - clean["inputs"]
    assert decibels(clean["inputs"], added) == pytest.approx([7] * 8, abs=0.01)
    for sound, label in zip(added, clean["labels"], strict=True):
        own = spectrum(sound)[round(PITCHES[label] * 2**17 / 16000)]
        assert kind != "babble" or own < 0.01 * spectrum(sound).max()


def test_the_users_noise_is_used_over_the_range_of_snrs_and_only_sometimes(tmp_path):
    soundfile.write(tmp_path / "hum.wav", np.sin(np.arange(4800) * 2 * np.pi / 16), 48000)
    corpus, options = tones(PITCHES), {"batch_size": 200, "frames": 30}
    clean, noisy = (
        batches_of(corpus, 1, augment=augment, **options)[0]["inputs"]
        for augment in ({}, {"noise": str(tmp_path), "noise_snr": [0, 10]})
    )
    changed = (clean != noisy).any(axis=1)
    assert changed.mean() == pytest.approx(0.3, abs=0.1)
    added = (noisy - clean)[changed]
    assert [pitch_of(sound) for sound in added] == pytest.approx([3000] * len(added), abs=5)
    snrs = decibels(clean[changed], added)
    assert -0.01 < snrs.min() < 1 < 9 < snrs.max() < 10.01


def test_a_room_convolves_and_keeps_the_power_and_the_timing(tmp_path):
    response = np.zeros(2000)
    response[[50, 400, 1500]] = 0.9, -0.4, 0.2
    soundfile.write(tmp_path / "room.wav", response, 16000, "FLOAT")
    corpus = corpus_of(np.random.default_rng(0).normal(size=(2, 20000)), [0, 1])
    dry, wet = before_and_after(corpus, rooms=str(tmp_path), rooms_probability=1)
    for source, found in zip(dry["inputs"], wet["inputs"], strict=True):
        expected = signal.fftconvolve(source, response)[50 : 50 + len(source)]
        expected *= np.linalg.norm(source) / np.linalg.norm(expected)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_simulated_rooms_give_a_click_a_tail():
    clicks = corpus_of([np.eye(1, 16240, 100)[0]] * 2, [0, 1])
    wet = before_and_after(clicks, rooms_probability=1)[1]["inputs"]
    assert (np.abs(wet).argmax(axis=1) == 100).all()
    assert (decibels(wet[:, 500:1500], wet[:, 3000:4000]) > 6).all()
    assert (np.square(wet[:, 101:]).sum(axis=1) > 0.05).all()


def test_the_telephone_band_and_gain():
    corpus = tones([100, 1000, 3000, 5000])
    plain, heard = before_and_after(corpus, telephone_probability=1, gain_db=[-6, -6])
    levels = decibels(heard["inputs"][:, 500:-500], plain["inputs"][:, 500:-500])
    for level, label in zip(levels, plain["labels"], strict=True):
        assert level == pytest.approx(-6, abs=0.1) if label in (1, 2) else level < -40


def test_specaugment_hides_one_run_of_at_most_the_stated_width():
    options = {"time_masks": 1, "time_mask_frames": 5, "frequency_masks": 1}
    (batch,) = batches_of(tones(PITCHES), 1, frames=50, batch_size=200, augment=options)
    for name, size, widest in [("kept_frames", 50, 5), ("kept_bins", 80, 8)]:
        hidden = 1 - batch[name]
        assert hidden.shape == (200, size)
        assert set(hidden.sum(axis=1)) == set(range(widest + 1))
        assert (np.diff(hidden, prepend=0) > 0).sum(axis=1).max() == 1


def test_mixup_blends_two_segments_in_the_share_that_it_reports():
    corpus = numbered([10] * 4, range(4))
    (batch,) = batches_of(corpus, 1, augment={"mixup_alpha": 1})
    share = batch["own_share"]
    expected = share * batch["labels"] + (1 - share) * batch["other_labels"]
    np.testing.assert_allclose(batch["inputs"][:, 0, 0], expected, atol=1e-5)
    assert 0.5 <= share.min() < share.max() <= 1


def test_a_noise_folder_with_no_audio_is_named(tmp_path):
    with pytest.raises(UserError, match=rf"augment\.noise: .*{tmp_path.name}"):
        batches_of(tones(PITCHES), 1, augment={"noise": str(tmp_path)})


def test_the_equalizer_draws_smooth_curves_of_the_stated_deviation():
    options = {"batch_size": 400, "augment": {"equalizer_db": 3}}
    first, second = batches_of(tones(PITCHES), 2, **options)
    curves = 10 * np.log10(np.exp(first["bin_gains"]))
    assert curves.shape == (400, 80)
    assert curves.std() == pytest.approx(3, rel=0.06)
    np.testing.assert_allclose(curves.mean(axis=1), 0, atol=1e-4)
    assert np.diff(curves).std() < 0.25 * curves.std()
    assert not np.allclose(first["bin_gains"], second["bin_gains"])
    (resumed,) = batches_of(tones(PITCHES), 1, first_step=1, **options)
    np.testing.assert_array_equal(resumed["bin_gains"], second["bin_gains"])


@pytest.mark.parametrize("frontend", [{"type": "mfcc"}, {"type": "fbank", "use_energy": True}])
def test_the_equalizer_is_refused_where_features_are_not_log_powers(frontend):
    with pytest.raises(UserError, match=r"augment\.equalizer_db.*fbank"):
        batches_of(tones(PITCHES), 1, augment={"equalizer_db": 3}, frontend=frontend)
