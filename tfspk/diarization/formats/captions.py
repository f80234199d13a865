"""Reads SRT and WebVTT, as Whisper, YouTube, Teams and Zoom write them."""

import html
import re
from collections.abc import Iterator
from itertools import dropwhile, groupby, pairwise, takewhile
from typing import NamedTuple

from tfspk.base.errors import UserError
from tfspk.diarization.formats.whisper import restart_error, starts_again
from tfspk.diarization.formats.words import with_words
from tfspk.diarization.turns import Cue

_CLOCK = r"(?:\d{1,3}:)?\d{1,2}:\d{1,2}(?:[.,]\d{1,3})?"
# Whisper prints the two times in brackets as it works, with the text on the same line.
_TIMING = re.compile(rf"\[?({_CLOCK})[ \t]*-->[ \t]*({_CLOCK})(?:\](.*)|\s.*)?", re.ASCII)
TIMING_START = re.compile(r"^[ \t]*\[?-?\d+:[-\d:.,]+[ \t]*--?>", re.MULTILINE)
_TEAMS_CLOCK = re.compile(r"--> *\d:(?:\d:\d|\d\d:\d\.|.{,80}\n<v )")
_WORD_TIME = re.compile(rf"<({_CLOCK})>", re.ASCII)
_STYLING = re.compile(
    r"</?(?:[biucv]|font|lang|ruby|rt)(?:[.\s][^<>]*)?>|<[\d:.]+>|^\[SPEAKER_\d+\]:",
    re.IGNORECASE,
)
_PLACEMENT = re.compile(r"\{\\[^{}\n]*\}")  # SRT's position tags, such as {\an8}.
_HIGHLIGHT = re.compile(r"<(u|font)\b[^<>]*>([^<>]+)</\1>")
_FLASH_SECONDS = 0.02


class _Caption(NamedTuple):
    """A cue as the file has it: its rows keep their tags, and the first may be blank."""

    start: float
    end: float
    rows: list[str]
    line_number: int


def read_captions(text: str, name: str) -> list[Cue]:
    is_vtt = text.lstrip().startswith("WEBVTT")
    captions = list(_captions(text if is_vtt else _PLACEMENT.sub("", text), name, is_vtt))
    if not captions and text.strip() and not is_vtt:
        remedy = "Give Whisper's JSON, SRT or VTT, not its plain text."
        raise UserError(f"{name} has no times.", remedy)
    if "<v " not in text:  # With speaker tags, as from Teams, the cues may come in any order.
        _refuse_restarts(captions, name)
    if _is_rolling(captions):
        captions = list(_without_repeats(captions))
    cues = []
    for _, same in groupby(captions, lambda caption: _plain(*caption.rows).replace(" ", "")):
        cues += _cues_of(list(same))
    return [_unescaped(cue) for cue in cues] if is_vtt else cues


def _captions(text: str, name: str, is_vtt: bool) -> Iterator[_Caption]:
    lines = [line.strip() for line in text.split("\n")]
    timings = [at for at, line in enumerate(lines) if TIMING_START.match(line)]
    is_teams = bool(_TEAMS_CLOCK.search(text))
    for at, following in pairwise([*timings, len(lines)]):
        found = _TIMING.fullmatch(lines[at])
        start, end = (_seconds(found[n], is_teams) for n in (1, 2)) if found else (0, 0)
        if not found or end < start:
            cause = "It ends before it starts" if found else "These are not two times"
            remedy = "Write the start and then the end, as in '00:01:02,500 --> 00:01:04,000'."
            raise UserError(f"{name}, line {at + 1}: found {lines[at][:80]!r}. {cause}.", remedy)
        rows = lines[at + 1 : following]
        if following < len(lines) and rows:  # The next cue's number or name may come last.
            is_name = is_vtt and "" in rows
            rows = rows[:-1] if is_name or rows[-1].isdecimal() else rows
        said = list(dropwhile(lambda row: not row, rows))
        starts_blank = len(said) < len(rows)
        if is_vtt:  # A blank line ends the cue, and notes may follow.
            is_note = starts_blank and said and re.match(r"(NOTE|STYLE|REGION)\b", said[0])
            said = [] if is_note else list(takewhile(bool, said))
        said = [found[3]] if found[3] is not None else list(filter(None, said))
        if _plain(*said):
            yield _Caption(start, end, ["", *said] if starts_blank else said, at + 1)


def _seconds(clock: str, is_teams: bool = False) -> float:
    """Teams pads no field with zeros, not even the milliseconds: its 0:0:5.80 is 5.080 s."""
    whole, _, fraction = clock.replace(",", ".").partition(".")
    seconds = sum(int(field) * 60**n for n, field in enumerate(reversed(whole.split(":"))))
    return (1000 * seconds + int(fraction.zfill(3) if is_teams else fraction.ljust(3, "0"))) / 1000


def _refuse_restarts(captions: list[_Caption], name: str) -> None:
    """Cues may be out of order or overlap, but not be a second run over the same seconds."""
    cues = [Cue(caption.start, caption.end, "") for caption in captions]
    for at, (previous, cue) in enumerate(pairwise(cues), 1):
        if starts_again(previous, cue) and cue.end <= previous.end:
            earlier = cues[: at - 1]
            if any(min(cue.end, old.end) - max(cue.start, old.start) > 1 for old in earlier):
                raise restart_error(f"{name}, line {captions[at].line_number}", previous, cue)
            return  # The file is merely unsorted.


def _is_rolling(captions: list[_Caption]) -> bool:
    """YouTube shows each line again above the next, and alone for 10 ms between the two."""
    repeats = [now for before, now in pairwise(captions) if _repeats(before, now)]
    if any(caption.end - caption.start < _FLASH_SECONDS for caption in repeats):
        return True
    return sum(len(caption.rows) > 1 for caption in repeats) >= len(captions) / 2


def _repeats(before: _Caption, now: _Caption) -> bool:
    return _plain(now.rows[0]) == _plain(before.rows[-1]) and not _WORD_TIME.search(now.rows[0])


def _without_repeats(captions: list[_Caption]) -> Iterator[_Caption]:
    yield from captions[:1]
    for before, now in pairwise(captions):
        rows = now.rows[1:] if _repeats(before, now) else now.rows
        if rows and now.end - now.start >= _FLASH_SECONDS:
            yield now._replace(rows=rows)


def _cues_of(captions: list[_Caption]) -> list[Cue]:
    """Joins captions of one text. Whisper can repeat a line for each word that it highlights."""
    marks = [_HIGHLIGHT.search(" ".join(caption.rows)) for caption in captions]
    if len({mark and mark.start() for mark in marks}) == 1:
        return [_with_word_times(caption) for caption in captions]
    showings: list[list[Cue]] = []
    reached = 0
    for caption, mark in zip(captions, marks, strict=True):
        if mark:
            if not showings or mark.start() <= reached:  # The same line is said again.
                showings.append([])
            showings[-1].append(Cue(caption.start, caption.end, mark[2]))
            reached = mark.start()
    text = min((_plain(*caption.rows) for caption in captions), key=len)
    return [with_words(Cue(words[0].start, words[-1].end, text), words) for words in showings]


def _with_word_times(caption: _Caption) -> Cue:
    """WebVTT may have a time before each word, as in 'so<00:01.500> then'."""
    line = Cue(caption.start, caption.end, _plain(*caption.rows))
    parts = _WORD_TIME.split(" ".join(caption.rows))
    times = [line.start, *map(_seconds, parts[1::2]), line.end]
    if len(parts) == 1 or times != sorted(times):
        return line
    spans = zip(pairwise(times), parts[::2], strict=True)
    return with_words(line, [Cue(start, end, _plain(part)) for (start, end), part in spans])


def _plain(*rows: str) -> str:
    return " ".join(_STYLING.sub("", " ".join(rows)).split())


def _unescaped(cue: Cue) -> Cue:
    return cue._replace(text=html.unescape(cue.text), words=tuple(map(_unescaped, cue.words)))
