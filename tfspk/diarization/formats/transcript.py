"""Reads a transcript in any of its formats, and gives each word or line its speaker."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from tfspk.base.text import read_text
from tfspk.diarization.formats.captions import TIMING_START, read_captions
from tfspk.diarization.formats.whisper import TABLE_HEADING, read_json, read_table
from tfspk.diarization.formats.words import line_of
from tfspk.diarization.turns import Cue, Turn

_MOST_BYTES = 2**28
_LONGEST_WORD_SECONDS = 2
_JSON_START = re.compile(r'^[ \t]*(?:\{\s*["\'}#/]|\[\s*[]{])', re.MULTILINE)


def read_transcript(path: Path) -> list[Cue]:
    """Lines in order of their starts, with their `words` where those are timed too.

    A last line that its tool left open has an infinite `end`, until it is `closed`.
    """
    text = read_text(path, _MOST_BYTES, replace_stray_bytes=True)
    as_json, as_captions = _JSON_START.search(text), TIMING_START.search(text)
    if TABLE_HEADING.match(text):
        lines = read_table(text, str(path))
    elif as_json and not (as_captions and as_captions.start() < as_json.start()):
        lines = read_json(text, str(path))
    else:
        lines = read_captions(text, str(path))
    lines = [line._replace(text=line.text.strip()) for line in lines if line.text.strip()]
    return sorted(lines, key=lambda line: line.start)


def closed(cues: Sequence[Cue], seconds: float) -> list[Cue]:
    """Ends a line that its tool left open with the recording, and a word soon after it began."""

    def close(cue: Cue, end: float) -> Cue:
        if cue.end < math.inf:
            return cue
        words = [close(word, min(end, word.start + _LONGEST_WORD_SECONDS)) for word in cue.words]
        return cue._replace(end=max(cue.start, end), words=tuple(words))

    return [close(cue, seconds) for cue in cues]


def attributed(cues: Sequence[Cue], turns: Sequence[Turn]) -> list[Cue]:
    """The lines with their speakers, cut between words where the speaker changes.

    `turns` are in order and do not overlap.
    """
    speakers = iter(_speakers_of([part for cue in cues for part in cue.words or [cue]], turns))
    lines = []
    for cue in cues:
        if not cue.words:
            lines.append(cue._replace(speaker=next(speakers)))
        own = zip(cue.words, islice(speakers, len(cue.words)), strict=True)
        words = [word._replace(speaker=speaker) for word, speaker in own]
        for _, group in groupby(words, lambda word: word.speaker):
            line = line_of(list(group))
            bare = tuple(word._replace(text=word.text.strip()) for word in line.words)
            lines.append(line._replace(words=bare))
    return lines


def _speakers_of(cues: Sequence[Cue], turns: Sequence[Turn]) -> list[str | None]:
    """For each cue, who speaks most of it, or else who has the nearest turn."""
    if not cues or not turns:
        return [None] * len(cues)
    spans, bounds = np.array([cue[:2] for cue in cues]), np.array([turn[:2] for turn in turns])
    after = bounds[:, 0].searchsorted(spans[:, 0], "right").clip(max=len(turns) - 1)
    before = (after - 1).clip(min=0)
    is_nearer = bounds[after, 0] - spans[:, 1] < spans[:, 0] - bounds[before, 1]
    chosen, most = np.where(is_nearer, after, before), np.zeros(len(cues))

    numbers = defaultdict(list)
    for number, turn in enumerate(turns):
        numbers[turn.speaker].append(number)
    for own in numbers.values():
        # The seconds that this speaker has talked by each start and end of their turns.
        talked = np.append(0, np.diff(bounds[own]).cumsum()).repeat(2)[1:-1]
        shared = np.diff(np.interp(spans, bounds[own].ravel(), talked))[:, 0].round(6)
        chosen[shared > most], most = own[0], np.maximum(most, shared)
    return [turns[number].speaker for number in chosen]
