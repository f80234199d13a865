"""What `tfspk-prepare` found: a summary to read, and tables to open in a spreadsheet."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.waveform import Audio
from tfspk.base.errors import some_of
from tfspk.base.files import replacing
from tfspk.base.spreadsheets import as_plain_text
from tfspk.corpus import Origin, Rejected
from tfspk.corpus.table import NO_SESSION, Corpus
from tfspk.preparation.staging import LOUDEST_CLIPPED_PEAK, Staged
from tfspk.scoring.trials import Trials

REPORT, REJECTED, DUPLICATES = "report.txt", "rejected.csv", "duplicates.csv"
_REJECTIONS_SHOWN = 10


def find_duplicates(staged: Staged) -> list[NDArray[np.intp]]:
    """Groups of rows of `staged.corpus` whose stored values are identical."""
    digests = staged.records["digest"][staged.corpus.items]
    _, group_of, sizes = np.unique(digests, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(sizes[group_of] > 1)
    rows = rows[np.argsort(group_of[rows], kind="stable")]
    groups = np.split(rows, np.cumsum(sizes[sizes > 1]))[:-1]
    return sorted(groups, key=lambda group: group[0])


def write_rejected(path: Path, rejected: Sequence[Rejected]) -> None:
    rows = [(reject.id, reject.source, reject.reason, reject.detail) for reject in rejected]
    _write_table(path, ("id", "source", "reason", "detail"), rows)


def write_duplicates(path: Path, corpus: Corpus, groups: Sequence[NDArray[np.intp]]) -> None:
    rows = [
        (str(number), corpus.ids[row], corpus.label_names[corpus.labels[row]])
        for number, group in enumerate(groups, start=1)
        for row in group
    ]
    _write_table(path, ("group", "id", "speaker"), rows)


def describe_corpus(staged: Staged, source: Corpus, origins: Sequence[Origin]) -> list[str]:
    """Describes the utterances that were kept. `origins` has one for each row of `source`."""
    corpus, kept = staged.corpus, np.sort(staged.records["row"]).tolist()
    rates = Counter(origins[row].sample_rate for row in kept if origins[row].sample_rate)
    clips = np.bincount(corpus.labels)
    lines = [
        _line("Speakers", f"{len(clips):,} ({np.sum(clips == 1):,} with a single utterance)"),
        _line("Utterances", f"{len(corpus):,}; a speaker has {_spread(clips, ',.0f')}"),
        _line("Sessions", _sessions(corpus)),
    ]
    if isinstance(source.content, Audio):  # Features do not say how long they last.
        seconds = source.lengths[kept].sum() / source.content.sample_rate
        lines.append(_line("Hours", f"{seconds / 3600:,.2f} ({seconds:,.0f} seconds)"))
    if rates:
        found = [f"{rate:,} Hz ({count:,})" for rate, count in rates.most_common()]
        lines.append(_line("Source rates", ", ".join(found)))
    if isinstance(corpus.content, Audio):
        lines.append(_line("Stored", f"16-bit mono audio at {corpus.content.sample_rate:,} Hz"))
        lines.append(_line("Seconds", _spread(corpus.lengths / corpus.content.sample_rate, ",.1f")))
    else:
        stored = f"{corpus.lengths.sum():,} frames of {corpus.content.width} features"
        lines += [_line("Stored", stored), _line("Frames", _spread(corpus.lengths, ",.0f"))]

    peaks = staged.records["peak"][corpus.items]
    for title, rows, what in (
        ("Clipped", (peaks > 1) & (peaks <= LOUDEST_CLIPPED_PEAK), "a little over full scale"),
        ("Scaled down", peaks > LOUDEST_CLIPPED_PEAK, "far over full scale"),
    ):
        if names := corpus.ids[rows].tolist():
            lines.append(_line(title, f"{len(names):,} {what}: {some_of(names, 1)}"))
    if ids := [source.ids[row] for row in kept if origins[row].channels > 1]:
        lines.append(_line("Downmixed", f"{len(ids):,} had several channels: {some_of(ids, 1)}"))
    return lines


def describe_duplicates(corpus: Corpus, groups: Sequence[NDArray[np.intp]]) -> list[str]:
    if not groups:
        return [_line("Duplicates", "none")]
    copies = sum(len(group) - 1 for group in groups)
    lines = [_line("Duplicates", f"{copies:,} extra, kept but not in trials; see {DUPLICATES}")]
    if mixed := [group for group in groups if np.ptp(corpus.labels[group]) > 0]:
        example = some_of(corpus.ids[mixed[0]].tolist())
        lines.append(_line("", f"{len(mixed):,} under several speakers, such as {example}"))
    return lines


def describe_rejected(rejected: Sequence[Rejected]) -> list[str]:
    if not rejected:
        return [_line("Rejected", "none")]
    reasons = Counter(reject.reason for reject in rejected).most_common()
    summary = ", ".join(f"{count:,} {reason}" for reason, count in reasons)
    heading = _line("Rejected", f"{len(rejected):,} ({summary}); see {REJECTED}")
    return [heading, *first_rejected(rejected)]


def first_rejected(rejected: Sequence[Rejected]) -> list[str]:
    """An indented line for each of the first few rejected utterances."""
    shown = rejected[:_REJECTIONS_SHOWN]
    lines = [f"  {reject.id}: {reject.reason} ({reject.detail})" for reject in shown]
    if len(rejected) > len(shown):
        lines.append(f"  and {len(rejected) - len(shown):,} more")
    return lines


def describe_split(train: Corpus, valid: Corpus | None, trials: Trials | None) -> list[str]:
    def size(side: Corpus) -> str:
        return f"{len(side.label_names):,} speakers, {len(side):,} utterances"

    lines = [_line("Train", size(train))]
    if valid is None:
        return [*lines, _line("Valid", "none: no speaker is held out")]
    lines.append(_line("Valid", size(valid)))
    if trials is None or trials.is_target is None:
        return [*lines, _line("Trials", "none: too few held-out utterances differ")]
    sessions = valid.sessions[trials.rows_in(valid.ids, valid.name)]
    across = np.sum(trials.is_target & (sessions[trials.enrol] != sessions[trials.test]))
    targets = f"{trials.is_target.sum():,} target ({across:,} across sessions)"
    return [*lines, _line("Trials", f"{targets}, {np.sum(~trials.is_target):,} impostor")]


def _line(title: str, text: str) -> str:
    return f"{title:<14}{text}"


def _spread(values: NDArray[np.number], form: str) -> str:
    least, low, median, high, most = np.percentile(values, [0, 5, 50, 95, 100])
    return (
        f"{least:{form}} to {most:{form}}, median {median:{form}}, "
        f"90% from {low:{form}} to {high:{form}}"
    )


def _sessions(corpus: Corpus) -> str:
    known = corpus.sessions != NO_SESSION
    if not known.any():
        return "not known"
    speakers, _ = np.unique([corpus.labels[known], corpus.sessions[known]], axis=1)
    return f"{len(speakers):,}; {np.sum(np.bincount(speakers) > 1):,} speakers have several"


def _write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    # The byte-order mark makes Excel read UTF-8. Quotes keep a cell whole where ';' separates.
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(header)
        writer.writerows(map(as_plain_text, row) for row in rows)
