"""Reads what Whisper writes, as JSON, SRT or VTT, and gives each word or cue its speaker."""

import html
import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from tfspk.base.errors import UserError
from tfspk.base.text import read_text
from tfspk.diarization.turns import Cue, Turn

_LARGEST = 2**28
_CLOCK = r"(?:(\d{1,3}):)?(\d{1,2}):(\d{2})[.,](\d{1,3})"
_TIMING = re.compile(rf"{_CLOCK}[ \t]*-->[ \t]*{_CLOCK}(?:\s.*)?", re.ASCII)
_STYLING = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)(?:[. ][^<>]*)?>|<[\d:.]+>", re.IGNORECASE)


def read_transcript(path: Path) -> list[Cue]:
    """Lines in seconds, with their `words` where those are timed too."""
    text = read_text(path, _LARGEST)
    if not text.lstrip().startswith(("{", "[")):
        return list(_subtitles(text, path))
    try:
        return [cue for cue in _whisper(json.loads(text)) if cue.text]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{path} is not Whisper's JSON with times ({type(error).__name__}: {error}). Give a "
            "file with 'segments', 'chunks' or 'transcription', or SRT or VTT."
        ) from error


def closed(cues: Sequence[Cue], seconds: float) -> list[Cue]:
    """Ends a cue that its tool left open, with an infinite `end`, where the recording ends."""
    return [
        cue._replace(end=max(cue.start, seconds)) if cue.end == math.inf else cue for cue in cues
    ]


def attributed(cues: Sequence[Cue], turns: Sequence[Turn]) -> list[Cue]:
    """By the most time in common, or else the nearest turn. `turns` do not overlap."""
    starts, ends = (np.array([each[side] for each in turns]) for side in (0, 1))

    def spoken(cue: Cue) -> Cue:
        first, last = int(ends.searchsorted(cue.start)), int(starts.searchsorted(cue.end))
        near = turns[max(0, first - 1) : last + 1]
        shares = [min(cue.end, each.end) - max(cue.start, each.start) for each in near]
        totals: dict[str, float] = {}
        for each, share in zip(near, shares, strict=True):
            totals[each.speaker] = totals.get(each.speaker, 0) + max(0, share)
        if any(totals.values()):
            return cue._replace(speaker=max(totals, key=totals.__getitem__))
        return cue._replace(speaker=near[shares.index(max(shares))].speaker if near else None)

    lines = []
    for cue in cues:
        lines += [] if cue.words else [spoken(cue)]
        for speaker, group in groupby(map(spoken, cue.words), lambda word: word.speaker):
            words = tuple(group)
            text = "".join(word.text for word in words).strip()
            bare = tuple(word._replace(text=word.text.strip()) for word in words)
            lines.append(Cue(words[0].start, words[-1].end, text, speaker, bare))
    return lines


def _whisper(content: Any) -> Iterator[Cue]:
    """OpenAI's and WhisperX's segments, Transformers' chunks, or whisper.cpp's transcription."""
    if isinstance(content, dict):
        keys = [key for key in ("segments", "chunks", "transcription", "words") if key in content]
        content = content[keys[0] if keys else "segments"]
    for line in content:
        cue, words = _timed(line, None), list[Cue]()
        for word in line.get("words") or ():
            words.append(_timed(word, words[-1].end if words else cue.start))
        if " " in cue.text.strip() and not any(word.text.startswith(" ") for word in words):
            words = [word._replace(text=f" {word.text}") for word in words]
        yield cue._replace(text=cue.text.strip(), words=tuple(words))


def _timed(item: Any, otherwise: float | None) -> Cue:
    """WhisperX leaves numbers untimed, and Transformers the last chunk's end."""
    if "offsets" in item:
        start, end = (item["offsets"][side] / 1000 for side in ("from", "to"))
    else:
        start, end = item.get("timestamp") or (item.get("start", otherwise), item.get("end"))
    start, end = float(start), float(start if end is None else end)
    text = item["word"] if "word" in item else item["text"]
    if not (isinstance(text, str) and 0 <= start < math.inf and 0 <= end < math.inf):
        raise ValueError(f"found {str(item)[:80]}")
    return Cue(start, max(start, end), text)


def _subtitles(text: str, path: Path) -> Iterator[Cue]:
    lines, is_vtt = [each.strip() for each in text.split("\n")], text.lstrip().startswith("WEBVTT")
    timings = [at for at, line in enumerate(lines) if re.match(r"[\d:.,]+\s*--?>", line)]
    if not timings and text.strip() and not is_vtt:
        raise UserError(
            f"{path} has no times. Give Whisper's JSON, SRT or VTT, not its plain text."
        )
    for at, following in zip(timings, [*timings[1:], len(lines)], strict=False):
        found = _TIMING.fullmatch(lines[at])
        start, end = (_seconds(*found.groups()[n : n + 4]) for n in (0, 4)) if found else (1, 0)
        if end < start:
            raise UserError(
                f"{path}, line {at + 1}: found {lines[at][:80]!r}. Write the start and then the "
                "end, as in '00:01:02,500 --> 00:01:04,000'."
            )
        said = lines[at + 1 : following]
        if is_vtt:  # A blank line ends the cue. Notes and the next cue's name may follow.
            said = said[: [*said, ""].index("")]
        elif following < len(lines) and said and said[-1].isdecimal():
            said.pop()
        if words := " ".join(_STYLING.sub("", " ".join(said)).split()):
            yield Cue(start, end, html.unescape(words) if is_vtt else words)


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
