"""Measures how the profiles of ordinary recordings vary, for tfspk/runtime/profile.npz.

    python tools/measure_profiles.py DATA

It takes the 270 LibriSpeech readers of DATA/speech/train (Panayotov et al., 2015; CC BY 4.0), who
each recorded themselves at home. Run it again after any change to the measures.
"""

import sys
from pathlib import Path

import numpy as np

from tfspk.audio.silence import without_silence
from tfspk.audio.waveform import Waveform
from tfspk.corpus import open_corpus
from tfspk.verification.calibration import profile

RATE, EXCERPTS = 16_000, 6


def main(data: Path) -> None:
    corpus = open_corpus(data / "speech" / "train", sample_rate=RATE)
    random, profiles = np.random.default_rng(0), []
    for name, rows in zip(corpus.label_names, corpus.rows_by_label(), strict=True):
        for row in random.choice(rows, EXCERPTS * name.startswith("ls")):
            count = round(random.uniform(3, 6) * RATE)
            start = int(random.integers(max(1, int(corpus.lengths[row]) - count)))
            track = Waveform.of(corpus.read(row, start, count), corpus.content)
            profiles.append(profile.profile_of(without_silence(track), 3))
    covariance = np.cov(np.transpose(profiles)).astype(np.float32)
    np.savez_compressed(Path(profile.__file__).with_suffix(".npz"), covariance=covariance)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
