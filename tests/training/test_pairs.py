"""Training on (clip, speaker) pairs that are held in memory."""

import numpy as np
import soundfile

from tests.tiny import TINY
from tests.training.harness import train
from tfspk.config import load_params
from tfspk.training.data import DataSources, open_data


def test_pairs_train(voices, tmp_path):
    paths = sorted(voices.rglob("*.wav"))
    speakers = [path.relative_to(voices).parts[0] for path in paths]
    pairs = zip((soundfile.read(path)[0] for path in paths), speakers, strict=True)
    run = train(tmp_path, pairs, {"train.max_epochs": 1, "valid.speakers": 0})
    assert (run.path / "labels.txt").read_text().split() == sorted(set(speakers))
    assert run.history[0]["train_loss"] > 0


def test_the_arrays_of_both_sides_are_at_the_rate_given():
    params, random = load_params(TINY), np.random.default_rng(0)
    rate = params.frontend.sample_rate
    pairs = [(random.normal(0, 0.1, 4 * rate), f"s{number % 3}") for number in range(9)]
    opened = open_data(params, DataSources.of(pairs, valid=pairs, sample_rate=2 * rate))
    assert set(opened.train.lengths) == set(opened.loss_clips.lengths) == {2 * rate}
