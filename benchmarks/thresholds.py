"""Does a threshold for 1% false accepts, set on clean speech, hold under other conditions?

    python benchmarks/thresholds.py MODEL DATA

Copies of MODEL, an export, are calibrated on DATA/speech/dev with a cohort and without. Clean and
telephoned speech are tried on all of speech/test-trials.txt, and the other conditions on every
pair among `--clips` clips of each test speaker, with targets across sessions. A clip refused
as not speech counts as a decline, and a declined target as a miss.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from conditions import HELD_OUT, RATE, TUNED, applied

import tfspk
from tfspk.corpus import Corpus, open_corpus
from tfspk.embedding.inputs import open_inputs
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.evaluation import ScoringOptions, evaluate
from tfspk.scoring.ids import id_array
from tfspk.scoring.trials import Trials, read_trials
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.voiceprint import voiceprints_in

Heard = tuple[np.ndarray, np.ndarray]  # Embeddings and bearings.


def hear(model: tfspk.Model, clips: list[np.ndarray]) -> Heard:
    assert model.calibration and model.calibration.cohort
    corpus = open_inputs([(clip, "anybody") for clip in clips], model.card, clip_rate=RATE)
    found = voiceprints_in(model.embedder, corpus)
    names, anyone = corpus.ids[np.argsort(corpus.items)], next(iter(found.values()))
    voices = [found.get(name, anyone) for name in names]
    bearings = model.calibration.cohort.bearings([each.profile for each in voices])
    bearings[[name not in found for name in names], 0] = np.inf
    return np.array([each.vector for each in voices]), bearings


def rates(
    first: Heard, second: Heard, pairs: np.ndarray, same: np.ndarray, fitted: Calibration
) -> str:
    """False accepts, misses and declines in percent. Without a cohort, nothing is declined."""
    vectors, bearings = (np.concatenate(each) for each in zip(first, second, strict=True))
    ids = id_array(map(str, range(len(vectors))))
    trials = Trials(ids, pairs[0], pairs[1] + len(first[0]), same)
    facts = ClipFacts(bearings=dict(zip(ids, bearings, strict=True)))
    options = ScoringOptions(calibration=fitted, facts=facts, resamples=0)
    found = evaluate(Embeddings(ids, vectors), trials, options).summary()
    keys = ("false_accept_rate", "miss_rate", "declined_rate")[: 3 if fitted.cohort else 2]
    return " ".join(f"{100 * found[key]:5.1f}" for key in keys)


def spread_over_sessions(corpus: Corpus, count: int) -> np.ndarray:
    chosen = [x[np.linspace(0, len(x) - 1, count).astype(int)] for x in corpus.rows_by_label()]
    return np.concatenate(chosen)


def strangers_admitted(
    model: tfspk.Model, corpus: Corpus, people: int, folder: Path, voices: list
) -> float:
    """Over galleries of so many people with three clips each, and the clips of everyone else."""
    admitted, own = [], corpus.rows_by_label()
    for seed in range(5):
        enrolled = np.random.default_rng(seed).choice(len(own), people, replace=False)
        gallery = model.gallery(folder / f"{people}-{seed}.db")
        for each in enrolled:
            gallery.enroll(str(each), *(voices[row] for row in own[each][:3] if voices[row]))
        others = [voices[row] for row in np.flatnonzero(~np.isin(corpus.labels, enrolled))]
        admitted += [bool(each and gallery.identify(each).speaker) for each in others]
    return float(np.mean(admitted))


def voiceprint_or_none(model: tfspk.Model, clip: np.ndarray) -> tfspk.Voiceprint | None:
    try:
        return model.voiceprint(clip, RATE)
    except tfspk.UserError:
        return None


def main(source: Path, data: Path, count: int, folder: Path) -> None:
    copy = shutil.copytree if source.is_dir() else shutil.copy
    model = tfspk.load(copy(source, folder / source.name))
    plain, full = (model.calibrate(data / "speech/dev", cohort=each) for each in (False, True))
    corpus, sounds = (
        open_corpus(data / x / "test", sample_rate=RATE) for x in ("speech", "sounds")
    )
    clips = [corpus.read(row) for row in range(len(corpus))]
    voices = [voiceprint_or_none(model, clip) for clip in clips]
    refused = sum(voiceprint_or_none(model, sounds.read(row)) is None for row in range(len(sounds)))
    print(
        f"Refused: {refused} of {len(sounds)} sounds, {voices.count(None)} of {len(clips)} clips."
    )
    for people in (1, 8, 30):
        share = strangers_admitted(model, corpus, people, folder, voices)
        print(f"Strangers let into a gallery of {people}: {share:.2%}")

    listed = read_trials(data / "speech/test-trials.txt")
    assert listed.is_target is not None
    official = (
        listed.rows_in(corpus.ids, corpus.name)[[listed.enrol, listed.test]],
        listed.is_target,
    )
    rows = spread_over_sessions(corpus, count)
    pairs = np.array(np.triu_indices(len(rows), 1))
    same, together = (np.equal(*each[rows][pairs]) for each in (corpus.labels, corpus.sessions))
    among = pairs[:, ~(same & together)], same[~(same & together)]
    clean = hear(model, clips)
    print("False accepts, misses, declines, in %: both clips without | with; one without | with.")
    print(f"{'clean':<28}", " | ".join(rates(clean, clean, *official, x) for x in (plain, full)))
    for name, condition in (TUNED | HELD_OUT).items():
        some, (tried, labels) = (
            (np.arange(len(clips)), official) if name == "telephone" else (rows, among)
        )
        heard = hear(model, [applied(condition, clips[row], row, data) for row in some.tolist()])
        firsts = heard, (clean[0][some], clean[1][some])
        cells = [
            rates(first, heard, tried, labels, each) for first in firsts for each in (plain, full)
        ]
        print(f"{name + ' *' * (name in HELD_OUT):<28}", " | ".join(cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--clips", type=int, default=4)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(flags.model, flags.data, flags.clips, Path(scratch))
