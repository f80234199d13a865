"""Fits the calibration that ships with tfspk for a published model. About five minutes on 2 cores.

    python tools/ship_calibration.py campplus-zh-en DATA

DATA holds speech/train, speech/dev and speech/children, as docs/benchmarks.md describes. Nothing of
speech/test is read. The file that it writes holds embeddings, and neither audio nor names.
"""

import argparse
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

import tfspk
from tfspk.corpus import Corpus, open_corpus
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.ids import id_array
from tfspk.scoring.trials import read_trials
from tfspk.verification.calibration.calibrating import real_clips, with_channels
from tfspk.verification.calibration.cohort import CohortClips
from tfspk.verification.calibration.fitting import fit_calibration
from tfspk.verification.calibration.storage import SHIPPED
from tfspk.verification.voiceprint import Voiceprinter

CREDIT = (
    "LibriSpeech (Panayotov et al., 2015) and speechocean762 (Zhang et al., 2021), both CC BY 4.0."
)
CHANNELS = {"LibriSpeech": 240, "speechocean762's adults": 110, "speechocean762's children": 50}


def populations(data: Path) -> list[Corpus]:
    """In the order of CHANNELS."""
    adults = open_corpus([data / "speech/train", data / "speech/dev"])
    is_librispeech = np.char.startswith(np.array(adults.label_names), "ls")[adults.labels]
    children = open_corpus(data / "speech/children")
    return [adults.select(is_librispeech), adults.select(~is_librispeech), children]


def embed(maker: Voiceprinter, corpus: Corpus, channels: int, seed: int) -> CohortClips:
    few = corpus.select(
        np.concatenate([rows[:: -(-len(rows) // 3)] for rows in corpus.rows_by_label()])
    )
    found, _ = maker.of_corpus(few)
    rows = sorted(found)
    real = real_clips([found[row] for row in rows], few.labels[rows])
    waveforms = [corpus.waveform(row) for row in range(len(corpus))]
    return with_channels(real, maker.embedder, waveforms, corpus.labels, channels, seed)


def main(name: str, data: Path) -> None:
    model, corpora = tfspk.load(name), populations(data)
    maker = Voiceprinter(model.embedder, compare_from=np.inf)
    parts = [
        embed(maker, corpus, channels, seed)
        for seed, (corpus, channels) in enumerate(zip(corpora, CHANNELS.values(), strict=True))
    ]
    # Only speech/dev has speakers in several sessions, so the likelihood ratio is fitted to it.
    found = maker.by_id(open_corpus(data / "speech/dev"))
    vectors, seconds, *_ = zip(*found.values(), strict=True)
    numbers = {speaker: number for number, speaker in enumerate(corpora[0].label_names)}
    fitted = fit_calibration(
        Embeddings(id_array(found), np.array(vectors)),
        read_trials(data / "speech/dev-trials.txt"),
        facts=ClipFacts(seconds=dict(zip(found, seconds, strict=True))),
        cohort=(reduce(CohortClips.joined, parts), numbers),
    )
    fitted = replace(fitted, fingerprint=model.fingerprint, credit=CREDIT, is_shipped=True)
    fitted.write(path := SHIPPED / f"{model.fingerprint}.json")
    path.chmod(0o644)
    print(f"Wrote {path}: {path.stat().st_size:,} bytes, {fitted.people} people.", fitted)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    flags = parser.parse_args()
    main(flags.model, flags.data)
