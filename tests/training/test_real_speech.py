"""The same recordings in each form of data, and in each container."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr

import tfspk
from tests.tiny import cosine
from tests.training.harness import assembled, losses_of, train
from tfspk.cli import prepare

LEARNS = {
    "frontend.num_mel_bins": 40,
    "encoder.channels": 48,
    "encoder.output_channels": 48,
    "embedding.size": 32,
    "embedding.output_norm": True,
    "data.min_frames": 100,
    "data.max_frames": 100,
    "valid": {"speakers": 0, "clips": 24, "max_frames": 300},
    "train.batch_size": 16,
    "train.steps_per_epoch": 60,
}


@pytest.fixture(scope="module")
def speech(tmp_path_factory, real_data):
    """Twelve of the speakers that have 20 clips."""
    folder = tmp_path_factory.mktemp("speech") / "audio"
    speakers = sorted((real_data / "speech" / "train").iterdir())
    for speaker in [path for path in speakers if len(list(path.rglob("*.ogg"))) == 20][-12:]:
        shutil.copytree(speaker, folder / speaker.name, copy_function=shutil.copyfile)
    return folder


@pytest.mark.slow
def test_a_prepared_folder_gives_the_first_losses_of_its_audio(speech, tmp_path):
    assert prepare.main([str(speech), str(tmp_path / "out"), "--jobs", "1"]) == 0
    expected, found = (
        losses_of(assembled(data, LEARNS), 20, rate=1e-3) for data in (speech, tmp_path / "out")
    )
    assert found == pytest.approx(expected, abs=1e-2)


@pytest.mark.slow
def test_a_short_run_from_kaldi_features_learns(speech, tmp_path):
    (recipe := tmp_path / "fbank.json").write_text(json.dumps({"frontend": {"num_mel_bins": 40}}))
    flags = ["--format", "kaldi", "--features", "--params", str(recipe), "--jobs", "1"]
    assert prepare.main([str(speech), str(tmp_path / "kaldi"), *flags]) == 0
    options = LEARNS | {"augment.speeds": [0.9, 1.0]}  # Off for features, and no bar to resuming.
    train(tmp_path / "run", tmp_path / "kaldi", options | {"train.max_epochs": 1})
    run = train(tmp_path / "run", tmp_path / "kaldi", options)
    assert json.loads((run.path / "input.json").read_text())["feature_width"] == 40
    assert run.best["valid_accuracy"] > 0.6  # Chance is 1 in 12.


@pytest.mark.slow
def test_every_lossless_container_and_higher_rate_gives_the_same_embedding(
    speech, real_data, tmp_path
):
    model = tfspk.load(train(tmp_path / "run", speech, LEARNS))
    first, *_, last = sorted((real_data / "speech" / "dev").rglob("*.ogg"))
    waveform, expected = soundfile.read(first)[0] / 2, model.embed(first)
    assert cosine(model.embed(last), expected) < 0.9
    for container, subtype, rate, channels in [
        ("WAV", "PCM_16", 16000, 1),
        ("WAV", "FLOAT", 44100, 2),
        ("FLAC", "PCM_24", 48000, 1),
        ("AIFF", "PCM_16", 22050, 2),
        ("RF64", "PCM_32", 96000, 1),
        ("NIST", "PCM_16", 32000, 1),
    ]:
        path = tmp_path / f"copy.{ {'RF64': 'wav', 'NIST': 'sph'}.get(container, container) }"
        copy = np.column_stack([soxr.resample(waveform, 16000, rate)] * channels)
        soundfile.write(path, copy, rate, subtype, format=container)
        assert cosine(model.embed(path), expected) > 0.99, container
