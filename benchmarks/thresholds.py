"""Does a threshold for 1% false accepts hold over other channels and among other people?

    python benchmarks/thresholds.py MODEL DATA [--cache FOLDER]

A model with no calibration is first calibrated, in a copy, on DATA/speech/dev. The trials are of
DATA/speech/test, with targets across sessions. A gallery has 10 people with one clip each, and its
impostors are people who are not enrolled. A clip that is refused or declined is not accepted.
The browser's condition needs `chromium` on the path.
"""

import argparse
import itertools
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from browser import through_browser
from conditions import NOT_IN_THE_COHORT, RATE, SIMULATED_IN_THE_COHORT, applied, levelled, tune

import tfspk
from tfspk.corpus import Corpus, open_corpus
from tfspk.embedding.inputs import open_inputs
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.calibration.cohort import Cohort
from tfspk.verification.calibration.cross_validation import fit_cohort
from tfspk.verification.gallery_file import EnrolledClips
from tfspk.verification.matching import GalleryImpostors, SpeakerMatcher
from tfspk.verification.verdict import Rule, verify_pair
from tfspk.verification.voiceprint import Voiceprint, Voiceprinter

Result = TypeVar("Result")
Voiceprints = list[Voiceprint | None]

PEOPLE, GALLERIES, CLIPS, CLIPS_FOR_HEADLINES = 10, 12, 4, 8
HEADLINES = ("telephone", "GSM", "mains hum at 0 dB")


@dataclass(frozen=True)
class Speakers:
    """Some clips of each speaker, spread over their sessions."""

    clips: list[np.ndarray]
    labels: np.ndarray
    is_target: np.ndarray  # [clips, clips]

    @classmethod
    def of(cls, corpus: Corpus, count: int) -> "Speakers":
        own = [
            x[np.unique(np.linspace(0, len(x) - 1, count).astype(int))]
            for x in corpus.rows_by_label()
        ]
        rows = np.concatenate(own)
        labels, sessions = corpus.labels[rows], corpus.sessions[rows]
        is_same = labels[:, None] == labels
        is_target = is_same & (sessions[:, None] != sessions)
        if not is_target.any():  # speechocean762 has one session for each speaker.
            is_target = is_same & ~np.eye(len(rows), dtype=bool)
        return cls([corpus.read(row) for row in rows], labels, is_target)


def voiceprints(model: tfspk.Model, clips: list[np.ndarray]) -> Voiceprints:
    corpus = open_inputs([(clip, "anybody") for clip in clips], model.card, clip_rate=RATE)
    found, _ = Voiceprinter(model.embedder, model.calibration).of_corpus(corpus)
    by_place = {int(corpus.items[row]): voiceprint for row, voiceprint in found.items()}
    return [by_place.get(place) for place in range(len(clips))]


def is_usable(prints: Voiceprints) -> np.ndarray:
    return np.array([one is not None and not one.several_voices for one in prints])


def columns(prints: Voiceprints) -> tuple[np.ndarray, np.ndarray]:
    anyone = next(filter(None, prints))
    vectors, seconds, *_ = zip(*(one or anyone for one in prints), strict=True)
    return np.array(vectors), np.array(seconds)


def as_pairs(fitted: Calibration, who: Speakers, first: Voiceprints, second: Voiceprints) -> str:
    enrolled, test = fitted.measure(*columns(first))[:, None], fitted.measure(*columns(second))
    accepted = fitted.accepts(fitted.ratios(enrolled, test) - fitted.margins(enrolled, test))
    accepted &= is_usable(first)[:, None] & is_usable(second)
    return cell(accepted[who.labels[:, None] != who.labels], accepted[who.is_target])


def in_galleries(
    fitted: Calibration, who: Speakers, first: Voiceprints, second: Voiceprints
) -> str:
    random, impostors, owners = np.random.default_rng(0), list[bool](), list[bool]()
    # With no `far`, the threshold does not rise with the people, so each candidate is a log-in.
    rule, can_enrol = replace(Rule.choose(fitted, None), far=None), is_usable(first)
    for _ in range(GALLERIES):
        people = random.choice(np.unique(who.labels[can_enrol]), PEOPLE, replace=False)
        rows = [random.choice(np.flatnonzero((who.labels == one) & can_enrol)) for one in people]
        names = [str(row) for row in rows]
        clips = EnrolledClips(names, np.arange(PEOPLE), *columns([first[row] for row in rows]))
        matcher, others = SpeakerMatcher(clips, fitted), GalleryImpostors(clips, fitted)
        strangers = random.permutation(np.flatnonzero(~np.isin(who.labels, people)))[:30]
        for tried in [*strangers, *np.flatnonzero(who.is_target[rows].any(axis=0))]:
            test = second[tried]
            found = matcher.identify(test, PEOPLE, rule, others).candidates if test else {}
            accepted = [bool(found.get(name)) for name in names]
            if tried in strangers:
                impostors += accepted
            owners += itertools.compress(accepted, who.is_target[rows, tried])
    return cell(np.array(impostors), np.array(owners))


def cell(impostors: np.ndarray, owners: np.ndarray) -> str:
    return f"{100 * impostors.mean():5.1f} /{100 * (1 - owners.mean()):5.1f}"


def without_population(fitted: Calibration, population: int) -> Calibration:
    """The shipped calibration, fitted again without one population's real or simulated clips."""
    assert isinstance(fitted.cohort, Cohort)
    clips = fitted.cohort.compensation.clips
    rest = clips.select(~np.isin(clips.speakers, clips.speakers[clips.channels == -1 - population]))
    cohort, held_out = fit_cohort(rest, rest, np.zeros((2, 0), int))
    ratios = fitted.scale * held_out.impostors + fitted.offset
    threshold = float(np.quantile(ratios, 1 - fitted.false_accept_rate))
    return replace(
        fitted, cohort=cohort, threshold=threshold, impostors=(ratios.mean(), ratios.std())
    )


def preambles(corpus: Corpus) -> Iterator[tuple[str, list[np.ndarray], list[np.ndarray]]]:
    """Pairs of calls that begin alike, for every speaker in turn."""
    rows = corpus.rows_by_label()

    def says(speaker: int, seconds: int, from_the_end: bool = False) -> np.ndarray:
        own = rows[speaker % len(rows)][:: -1 if from_the_end else 1]
        return np.concatenate([levelled(corpus.read(row)) for row in own[:3]])[: seconds * RATE]

    turns = range(len(rows))
    for name, preamble in (("announcement", partial(says, seconds=8)), ("tune", tune)):
        first, second = ([np.r_[preamble(n), says(n + k, 6)] for n in turns] for k in (1, 2))
        yield f"two strangers after one {name}", first, second
    enrolled = [says(n, 6, from_the_end=True) for n in turns]
    yield "an owner after a tune", enrolled, [np.r_[tune(n), says(n, 6)] for n in turns]
    mixed = [np.r_[says(n, 3), says(n + 1, 6)] for n in turns]
    yield "3 s of the owner, 6 s of a stranger", enrolled, mixed


def main(model: tfspk.Model, data: Path, cache: Path) -> None:
    def cached(name: str, make: Callable[[], Result]) -> Result:
        if not (path := cache / f"{name.replace('/', ' ')}.pickle").exists():
            path.write_bytes(pickle.dumps(make()))
        return pickle.loads(path.read_bytes())

    def embedded(name: str, clips: Callable[[], list[np.ndarray]]) -> Voiceprints:
        return cached(f"{model.fingerprint} {name}", lambda: voiceprints(model, clips()))

    def show(name: str, *case: Any, with_gallery: bool = True) -> None:
        gallery = in_galleries(*case) if with_gallery else ""
        print(f"{name:<42} {as_pairs(*case)}    {gallery}", flush=True)

    def under(condition: Any, who: Speakers) -> list[np.ndarray]:
        return [applied(condition, clip, seed, data) for seed, clip in enumerate(who.clips)]

    fitted = model.calibration or model.calibrate(data / "speech/dev")
    corpus = open_corpus(data / "speech/test")
    many, few = Speakers.of(corpus, CLIPS_FOR_HEADLINES), Speakers.of(corpus, CLIPS)
    clean, few_clean = embedded("clean", lambda: many.clips), embedded("few", lambda: few.clips)
    print("Impostors accepted / owners refused, in %:     a bare pair   a gallery of 10")
    show("clean", fitted, many, clean, clean)
    for name, condition in (SIMULATED_IN_THE_COHORT | NOT_IN_THE_COHORT).items():
        who, enrolled = (many, clean) if name in HEADLINES else (few, few_clean)
        changed = embedded(name, partial(under, condition, who))
        show(name + " *" * (name in NOT_IN_THE_COHORT), fitted, who, changed, changed)
        show("  against clean", fitted, who, enrolled, changed, with_gallery=name in HEADLINES)
    recorded = embedded("browser", lambda: cached("browser", lambda: through_browser(few.clips)))
    show("Chromium's MediaRecorder *", fitted, few, recorded, recorded)
    show("  against clean", fitted, few, few_clean, recorded)

    train = open_corpus(data / "speech/train")
    adults = train.select(np.char.startswith(np.array(train.label_names), "so")[train.labels])
    children = open_corpus(data / "speech/children")
    others = {
        "LibriSpeech": few,
        "Mandarin speakers": Speakers.of(adults, 2),
        "children": Speakers.of(children, 4),
    }
    for number, (name, who) in enumerate(others.items()):
        prints = few_clean if who is few else embedded(name, partial(list, who.clips))
        if fitted.is_shipped or who is not few:
            without = without_population(fitted, number) if fitted.is_shipped else fitted
            show(f"{name}, not in the cohort", without, who, prints, prints)

    for name, *sides in preambles(corpus):
        first, second = (embedded(f"{name} {n}", partial(list, x)) for n, x in enumerate(sides))
        rule = Rule.choose(fitted, None)
        accepted = [
            bool(a and b and verify_pair(a, b, rule)) for a, b in zip(first, second, strict=True)
        ]
        print(f"{name}: {sum(accepted)} of {len(accepted)} accepted", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, help="keep the embeddings here, for another run")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if (source := Path(flags.model)).exists():
            copy = shutil.copytree if source.is_dir() else shutil.copy
            flags.model = copy(source, Path(scratch, source.name))
        (folder := flags.cache or Path(scratch)).mkdir(exist_ok=True)
        main(tfspk.load(flags.model), flags.data, folder)
