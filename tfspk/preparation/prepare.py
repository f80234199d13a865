"""The steps from any corpus to a checked, split and packed folder."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.waveform import Audio, Features
from tfspk.base.errors import UserError, counted
from tfspk.base.files import locked, write_failures_named, write_text
from tfspk.base.text import read_text
from tfspk.corpus import Corpus, Origin, Rejected, open_corpus
from tfspk.preparation import report
from tfspk.preparation.packing import Destination, kaldi_keys, write_kaldi, write_shards
from tfspk.preparation.split import hold_out_speakers, make_trials
from tfspk.preparation.staging import Extractor, Staged, stage
from tfspk.scoring.trials import Trials, write_trials

log = logging.getLogger(__name__)

TRIALS = "trials.txt"


@dataclass(frozen=True)
class PrepareOptions:
    """The arguments of `tfspk.prepare`. An `extractor` stores features in place of audio."""

    format: Literal["tfrecord", "kaldi"]
    extractor: Extractor | None
    valid_speakers: int | None
    seed: int
    max_rejected: float
    jobs: int


def prepare_corpus(
    corpus: Corpus, out: Path, options: PrepareOptions, rejected: Sequence[Rejected] = ()
) -> tuple[int, str]:
    """Writes `out`, or completes it. Returns how many utterances it holds, and the report.

    `rejected` is what was left out when `corpus` was opened.
    """
    destination = Destination(out)
    # What the index alone can rule out is refused before hours are spent on decoding.
    _require_storable(corpus, options)
    corpus.require_speakers(2)
    hold_out_speakers(corpus, options.valid_speakers)
    keys = kaldi_keys(corpus) if options.format == "kaldi" else None
    if keys and np.ptp(corpus.weights):
        log.warning("A Kaldi directory cannot hold weights: all its utterances will count alike.")

    origins = [corpus.origin(row) for row in range(len(corpus))]
    if downmixed := sum(origin.channels > 1 for origin in origins):
        advice = f"A model that uses the channels must train on {corpus.name} itself."
        count = counted(downmixed, "utterance")
        log.warning("The channels of %s are averaged to mono. %s", count, advice)
    with write_failures_named(out, out), ExitStack() as stack:
        out.mkdir(parents=True, exist_ok=True)
        busy = f"Another tfspk-prepare is writing to {out}."
        stack.enter_context(locked(out, busy, "Wait for it."))
        if not destination.begin(_inputs(corpus, origins, options)):
            size = len(open_corpus(out))  # This fails if a shard has since been lost or cut short.
            log.info("%s is already prepared from these inputs: nothing to do.", out)
            return size, read_text(out / report.REPORT) if (out / report.REPORT).exists() else ""
        order = _shuffled(origins, options.seed)
        staged = stage(corpus, order, out, options.extractor, options.jobs)
        rejected = sorted([*rejected, *staged.rejected], key=lambda reject: reject.id)
        report.write_rejected(out / report.REJECTED, rejected)
        _require_few_rejected(rejected, staged.corpus, options.max_rejected, out)
        staged.corpus.require_speakers(2)

        lines = [
            *report.describe_corpus(staged, corpus, origins),
            *report.describe_rejected(rejected),
            *_split_and_pack(staged, destination, options, keys),
        ]
        text = "".join(f"{line}\n" for line in lines)
        write_text(destination.result / report.REPORT, text)
        destination.finish()
    return len(staged.corpus), text


def _require_storable(corpus: Corpus, options: PrepareOptions) -> None:
    content = corpus.content
    if corpus.tags is not None:
        problem = "has several labels for each utterance, and a prepared folder holds one"
        remedy = "Give it to tfspk-train as it is."
    elif isinstance(content, Audio) and content.channels > 1:
        problem = f"was opened with {content.channels} channels, and a prepared folder holds mono"
        remedy = "Open it with channels=1, or train on it as it is."
    elif isinstance(content, Features) and content.signals > 1 and options.format == "kaldi":
        signals = f"{content.signals} signals side by side"
        problem = f"has {signals}, which a Kaldi directory cannot record"
        remedy = 'Use `format="tfrecord"`.'
    else:
        return
    raise UserError(f"{corpus.name} {problem}.", remedy, path=corpus.name, code="unsupported")


def _inputs(corpus: Corpus, origins: Sequence[Origin], options: PrepareOptions) -> dict[str, Any]:
    """Everything that the result depends on. A file is known by its size and modification time."""
    digest = hashlib.sha256(json.dumps([corpus.label_names, corpus.ids.tolist()]).encode())
    for column in (corpus.labels, corpus.sessions, corpus.lengths, corpus.weights):
        digest.update(column.tobytes())
    for path in dict.fromkeys(origin.path for origin in origins):
        try:
            status = Path(path).stat()
            digest.update(f"{status.st_size} {status.st_mtime_ns}\n".encode())
        except OSError:  # A command's output, say.
            digest.update(os.fsencode(path))
    return {
        "data": {"utterances": len(corpus), "fingerprint": digest.hexdigest()},
        "content": asdict(options.extractor.content if options.extractor else corpus.content),
        "format": options.format,
        "split": {"valid_speakers": options.valid_speakers, "seed": options.seed},
    }


def _shuffled(origins: Sequence[Origin], seed: int) -> NDArray[np.intp]:
    """Rows in random order, except that the segments of a sequential file stay together."""
    places = np.random.default_rng(seed).permutation(len(origins))
    place_of_file: dict[str, int] = {}
    for row, origin in enumerate(origins):
        if origin.sequential or origin.path.startswith("`"):  # A command is printed in backticks.
            places[row] = place_of_file.setdefault(origin.path, places[row])
    return np.argsort(places, kind="stable")


def _require_few_rejected(
    rejected: Sequence[Rejected], kept: Corpus, limit: float, out: Path
) -> None:
    total = len(rejected) + len(kept)
    if len(rejected) / total <= limit and len(kept):
        return
    enough = -(-100 * len(rejected) // total) / 100
    heading = (
        f"{len(rejected):,} of the {total:,} utterances of {kept.name} were rejected "
        f"({len(rejected) / total:.1%}), and the limit is {100 * limit:g}%:"
    )
    remedy = f"{out / report.REJECTED} lists them all. Repair or remove those files"
    if len(kept):
        remedy += f", or add `max_rejected={enough:g}` to go on without them"
    cause = "\n".join([heading, *report.first_rejected(rejected), ""])
    raise UserError(cause, f"{remedy}.", path=kept.name, code="limit_exceeded")


def _split_and_pack(
    staged: Staged, destination: Destination, options: PrepareOptions, keys: dict[str, str] | None
) -> list[str]:
    """Writes all but the report, and returns its last lines."""
    corpus, folder = staged.corpus, destination.result
    train, valid = hold_out_speakers(corpus, options.valid_speakers, options.seed)
    duplicates = report.find_duplicates(staged)
    if duplicates:
        report.write_duplicates(folder / report.DUPLICATES, corpus, duplicates)
    copies = [corpus.items[row] for group in duplicates for row in group[1:]]
    trials = _trials_without(valid, copies, options.seed) if valid else None
    if trials:
        ids = np.array([keys[name] for name in trials.ids], dtype=object) if keys else trials.ids
        write_trials(folder / TRIALS, replace(trials, ids=ids))
    sides = {"": corpus, "train": train}  # By the sub-folder that will open as each.
    if valid:
        sides["valid"] = valid
    if keys:
        write_kaldi(destination, staged, sides, keys)
    else:
        write_shards(folder, staged, sides)
    return [
        *report.describe_duplicates(corpus, duplicates),
        *report.describe_split(train, valid, trials),
    ]


def _trials_without(valid: Corpus, copies: Sequence[int], seed: int) -> Trials | None:
    """Trials that leave out duplicates, since scoring a clip against its copy lowers the EER."""
    distinct = valid.select(~np.isin(valid.items, copies))
    speakers = len(distinct.label_names)
    return make_trials(distinct, seed=seed) if len(distinct) > speakers > 1 else None
