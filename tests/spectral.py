"""A model that needs no training: its embedding is the clip's long-term spectrum.

It tells the demo's voices apart, and like a real network it is easily fooled by a shared channel.
"""

import shutil
from pathlib import Path

import numpy as np

from tfspk.api import Model, open_stored
from tfspk.embedding.embedder import Embedder
from tfspk.preparation.demo import demo_corpus

RATE = 8000
_SIZE = 256


def _spectra(inputs, lengths):
    found = []
    for clip, length in zip(inputs, lengths, strict=True):
        frames = np.resize(clip[:length], (max(1, length // _SIZE), _SIZE))
        powers = np.abs(np.fft.rfft(frames * np.hanning(_SIZE))) ** 2
        found.append(np.fft.irfft(np.log(powers.mean(axis=0) + 1e-5 * powers.mean() + 1e-12)))
    return {"embedding": (np.array(found)[:, 1:65] * np.arange(1, 65)).astype(np.float32)}


def spectral_model(folder):
    """It borrows a stored model's card, in a copy, so that it can keep a calibration."""
    path = Path(folder) / "spectral"
    if not path.exists():
        ignored = shutil.ignore_patterns("calibration.json")
        shutil.copytree(Path(__file__).parent / "stored/1/export", path, ignore=ignored)
    return Model(open_stored(path), opener=lambda stored, node: Embedder(stored.card, _spectra))


def spoken(seed, voices, clips):
    """For each voice, clips of 2 to 3 s."""
    corpus = demo_corpus(RATE, seed, voices, 1, clips)
    return [[corpus.read(row) for row in rows] for rows in corpus.rows_by_label()]
