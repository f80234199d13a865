"""Measure clustering, and the audit on planted faults; or both on many made-up embeddings.

    python benchmarks/curation.py MODEL DATA [--part test] [--seeds 1]
    python benchmarks/curation.py --embeddings 1000000

DATA holds speech/dev, speech/test and sounds. Each fault is planted in 5% of the clips or speakers.
"""

import argparse
import csv
import math
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import soundfile
from conditions import RATE, coded, stored
from measuring import megabytes

import tfspk
from tfspk.audio import read_audio
from tfspk.clustering.similarity import SimilarityScale
from tfspk.clustering.speakers import cluster_clips
from tfspk.curation.audit import find_faults
from tfspk.curation.clustering import agreement
from tfspk.curation.speakers import EmbeddedClips
from tfspk.preparation.demo import demo_corpus

SHARE = 0.05
ENCODINGS = [
    lambda samples: coded(samples, "mp3", "libmp3lame", 32_000),
    lambda samples: coded(0.5 * samples, "adts", "aac", 24_000),
    lambda samples: coded(samples, "ogg", "libopus", 16_000),
    lambda samples: stored(samples, 8000, "ULAW"),
]


@dataclass
class Planted:
    """`labels` and `truth` are by path. Each of the `faults` is the paths that it concerns."""

    labels: dict[Path, str]
    truth: dict[Path, str]
    faults: dict[str, list[set[Path]]] = field(default_factory=dict)

    def clips_of(self, speaker: str) -> list[Path]:
        return [path for path, label in self.labels.items() if label == speaker]


def plant(data: Path, part: str, folder: Path, random: np.random.Generator) -> Planted:
    """Also fills `folder / "held"`, a test set that shares some speakers."""
    speech = data / "speech" / part
    truth = {path: path.parts[-3] for path in sorted(speech.rglob("*.ogg"))}
    planted, speakers = Planted(dict(truth), truth), sorted(set(truth.values()))
    labels, faults = planted.labels, planted.faults
    few, faulty = math.ceil(SHARE * len(speakers)), round(SHARE * len(truth))
    split, merged, hosts, shared, plain = np.split(
        random.permutation(speakers), few * np.arange(1, 5)
    )

    def one_session_of(speaker: str) -> list[Path]:
        """The clips of the speaker's smallest session, or half of them if there is only one."""
        clips = planted.clips_of(speaker)
        session, size = Counter(clip.parent for clip in clips).most_common()[-1]
        return [clip for clip in clips if clip.parent == session][:: 1 + (size == len(clips))]

    for speaker in split:
        faults.setdefault("same_person", []).append(set(planted.clips_of(speaker)))
        labels |= dict.fromkeys(one_session_of(speaker), f"{speaker}-again")
    for guest, host in zip(merged, hosts, strict=True):
        labels |= dict.fromkeys(planted.clips_of(guest), host)
        faults.setdefault("two_people", []).append(set(planted.clips_of(host)))
    other = data / "speech" / ("train" if part == "dev" else "dev")
    for speaker in sorted(other.iterdir())[:15]:
        shutil.copytree(speaker, folder / "held" / speaker.name)
    for speaker in shared:
        (target := folder / "held" / f"someone-{speaker}").mkdir()
        for path in one_session_of(speaker):
            shutil.copy(path, target)
            del labels[path]
        faults.setdefault("shared_with_test", []).append(set(planted.clips_of(speaker)))
    free = [path for path, label in labels.items() if label in plain]
    free = [free[index] for index in random.permutation(len(free))]
    for path in free[:faulty]:
        labels[path] = random.choice([name for name in plain if name != truth[path]])
    faults["wrong_labels"] = [{path} for path in free[:faulty]]
    for number, path in enumerate(free[faulty : 2 * faulty]):
        copy, samples = folder / f"copy-{number}.flac", read_audio(path, RATE)
        soundfile.write(copy, np.clip(ENCODINGS[number % len(ENCODINGS)](samples), -1, 1), RATE)
        labels[copy] = truth[copy] = labels[path]
        faults.setdefault("duplicates", []).append({path, copy})
    sounds = sorted((data / "sounds" / ("train" if part == "dev" else "test")).rglob("*.ogg"))
    noises = [sounds[index] for index in random.permutation(len(sounds))[:faulty]]
    labels |= {path: random.choice(plain) for path in noises}
    faults["no_speech"] = [{path} for path in noises]
    return planted


def audit_planted(model: tfspk.Model, data: Path, part: str, seed: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        planted = plant(data, part, folder, np.random.default_rng(seed))
        paths = list(planted.labels)
        with (folder / "planted.csv").open("w", newline="") as file:
            rows = [(f"clip{n}", path, planted.labels[path]) for n, path in enumerate(paths)]
            csv.writer(file).writerows([("utterance_id", "path", "speaker"), *rows])
        found = tfspk.audit(model, folder / "planted.csv", test=folder / "held")
    path_of, counts = {f"clip{n}": path for n, path in enumerate(paths)}, Counter[str]()
    for kind, faults in planted.faults.items():
        named = {path_of[row.clip] for row in found.tables()[kind]}
        counts[f"{kind} planted"] = len(faults)
        counts[f"{kind} found"] = sum(bool(fault & named) for fault in faults)
    counts["named rightly"] = sum(
        row.likely_speaker == planted.truth.get(path_of[row.clip])
        for row in found.wrong_labels
        if {path_of[row.clip]} in planted.faults["wrong_labels"]
    )
    touched = {path for faults in planted.faults.values() for fault in faults for path in fault}
    rest = [name for name, path in path_of.items() if path not in touched]
    counts["others"] = len(rest)
    counts["flagged"] = sum(
        found.cleaned.get(clip) != planted.labels[path_of[clip]] for clip in rest
    )
    return counts


def at_scale(count: int, size: int = 192, clips_each: int = 170) -> None:
    """VoxCeleb2's proportions, with 5% of the labels wrong."""
    random, people = np.random.default_rng(0), max(2, count // clips_each)
    voices, true = random.standard_normal((people, size), "f4"), random.integers(0, people, count)
    vectors = random.standard_normal((count, size), "f4")
    for rows in np.array_split(np.arange(count), count // 50_000 + 1):
        vectors[rows] += voices[true[rows]] * 1.3
    labels = np.where(random.random(count) < SHARE, random.integers(0, people, count), true)
    blank = demo_corpus(RATE, 0, 1, 1, 1).select(np.zeros(count, np.intp))
    ids, names = np.arange(count).astype(str).astype(object), tuple(map(str, range(people)))
    corpus = replace(blank, ids=ids, labels=labels.astype(np.int32), label_names=names)
    scale, seconds = SimilarityScale.from_cosines(0.63, 0.0, 8), random.uniform(4, 12, count)
    clips = EmbeddedClips(scale, np.arange(count), scale.points(vectors, seconds), seconds, {})
    started = time.perf_counter()
    found = find_faults(corpus, clips, lambda *_: 0.0)
    taken, wrong = time.perf_counter() - started, np.flatnonzero(labels != true)
    named = np.isin(wrong, [int(row.clip) for row in found.wrong_labels]).sum()
    print(
        f"Audit: {taken:.0f} s, {megabytes(peak=True):,.0f} MB, {named:,} of {len(wrong):,} found"
    )
    started = time.perf_counter()
    ari = agreement(true, cluster_clips(clips.singletons))["ari"]
    taken = time.perf_counter() - started
    print(f"Clustering: {taken:.0f} s, {megabytes(peak=True):,.0f} MB, Rand index {ari:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?")
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--part", choices=["dev", "test"], default="test")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--embeddings", type=int)
    flags = parser.parse_args()
    if flags.embeddings:
        at_scale(flags.embeddings)
        return
    if flags.data is None:
        parser.error("give MODEL and DATA, or --embeddings")
    model, data = tfspk.load(flags.model), flags.data.absolute()
    print(tfspk.cluster(model, data / "speech" / flags.part).describe(), flush=True)
    runs = (audit_planted(model, data, flags.part, seed) for seed in range(flags.seeds))
    counts = sum(runs, Counter[str]())
    for kind in (key.removesuffix(" planted") for key in counts if key.endswith(" planted")):
        print(f"{kind}: {counts[f'{kind} found']} found of {counts[f'{kind} planted']}")
    print(f"Wrong labels given the right name: {counts['named rightly']}")
    print(f"Other clips renamed or left out: {counts['flagged']} of {counts['others']}")


if __name__ == "__main__":
    main()
