"""Who speaks in a Kaldi directory: utt2spk, spk2utt and spklist."""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfspk.base.errors import UserError, some_of
from tfspk.corpus.assemble import speaker_name
from tfspk.corpus.kaldi.tables import Table, is_count, read_table, refuse_repeats
from tfspk.corpus.table import Corpus

log = logging.getLogger(__name__)


def read_speakers(utterances: Table, needed: bool) -> list[str] | None:
    """The speaker of each key of `utterances`, from the tables beside it; None if unlabelled."""
    folder = utterances.path.parent
    if (folder / "utt2spk").exists():
        table = _read_utt2spk(folder / "utt2spk")
    elif (folder / "spk2utt").exists():
        table = _read_spk2utt(folder / "spk2utt")
    elif needed:
        raise UserError(
            f"{folder} has neither utt2spk nor spk2utt, so its speakers are unknown. "
            "Add a utt2spk with lines of <utterance> <speaker>."
        )
    else:
        return None
    rows = table.rows_of(utterances.keys)
    if nameless := [number for number, row in enumerate(rows) if row < 0]:
        problem = (
            f"{utterances.place(nameless[0])}: the utterance '{utterances.keys[nameless[0]]}' has "
            f"no speaker in {table.path} ({len(nameless):,} of {len(rows):,} have none)."
        )
        if needed:
            raise UserError(f"{problem} Add it there, or remove it.")
        log.warning("%s Treating the data as unlabelled.", problem)
        return None
    if len(table.keys) > len(rows):
        absent = sorted(set(table.keys).difference(utterances.keys))
        log.warning(
            "%s names %d utterance(s) that %s lacks: %s.",
            *(table.path, len(absent), utterances.path.name, some_of(absent)),
        )
    return [sys.intern(table.values[row]) for row in rows]


def in_spklist_order(corpus: Corpus, path: Path) -> Corpus:
    """Renumbers the speakers by a spklist's indices, closing the gaps of those who are absent."""
    form = "<speaker> <index>, with a different index from 0 up for each speaker"
    table = read_table(path, form)
    speaker_at: dict[int, str] = {}
    for row, (speaker, index) in enumerate(zip(table.keys, table.values, strict=True)):
        if not is_count(index) or int(index) in speaker_at:
            raise table.malformed(row, form)
        speaker_at[int(index)] = speaker_name(speaker)
    present = set(corpus.label_names)
    if unlisted := sorted(present.difference(speaker_at.values())):
        raise UserError(
            f"{path} lacks the speaker(s) {some_of(unlisted)}. Add them, or remove the file."
        )
    if absent := [speaker for speaker in speaker_at.values() if speaker not in present]:
        log.warning("%s: no utterance, and so no class, for %s.", path, some_of(absent))
    names = [speaker for _, speaker in sorted(speaker_at.items()) if speaker in present]
    label_of = {speaker: label for label, speaker in enumerate(names)}
    renumbered = np.array([label_of[speaker] for speaker in corpus.label_names], np.int32)
    return replace(corpus, label_names=tuple(names), labels=renumbered[corpus.labels])


def _read_utt2spk(path: Path) -> Table:
    form = "<utterance> <speaker>, with no white space inside either"
    table = read_table(path, form)
    for row, speaker in enumerate(table.values):
        if len(speaker.split()) > 1:
            raise table.malformed(row, form)
    return table


def _read_spk2utt(path: Path) -> Table:
    """The table turned round, so that it reads like utt2spk."""
    table = read_table(path, "<speaker> <utterance> <utterance> ...")
    keys, speakers, lines = [], [], []
    for speaker, value, line in zip(table.keys, table.values, table.lines, strict=True):
        utterances = value.split()
        keys += utterances
        speakers += [speaker] * len(utterances)
        lines += [line] * len(utterances)
    turned = Table(path, keys, speakers, lines)
    refuse_repeats(turned)
    return turned
