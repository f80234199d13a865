"""Reads the JSON and the tables that Whisper's implementations write.

OpenAI's program and those modelled on it (faster-whisper, WhisperX, stable-ts, whisper-timestamped,
MLX) write `segments`, which may hold `words`. OpenAI's API puts `words` beside `segments`.
Transformers writes `chunks`, and whisper.cpp a `transcription`, which may hold `tokens`.
"""

import json
import math
import re
from bisect import bisect_right
from itertools import pairwise
from typing import Any

from tfspk.base.errors import UserError
from tfspk.base.text import lines_of
from tfspk.diarization.formats.words import are_words, lines_from, with_words
from tfspk.diarization.turns import Cue

TABLE_HEADING = re.compile(r"\s*start([\t,])end\1(speaker\1)?text[ \t]*\n")
_MOST_HOURS = 1000
_LISTS = ("segments", "chunks", "transcription", "words")
_SPECIAL_TOKEN = re.compile(r"\[_\w+\]|<\|.*\|>")
_WINDOW_SECONDS = 30  # Whisper transcribes this much at a time.


def read_json(text: str, name: str) -> list[Cue]:
    content = _parsed(text, name)
    if isinstance(content, list):
        content = {"segments": content}
    keys = [key for key in _LISTS if isinstance(content.get(key), list)]
    if not keys:
        raise UserError(
            f"{name} is not Whisper's JSON with times: it has no list of 'segments', 'chunks', "
            "'transcription' or 'words'.",
            "Transcribe with timestamps, or give SRT or VTT.",
        )
    key = next((key for key in keys if content[key]), keys[0])
    lines = _lines(content[key], name, key)
    if key == "words" or (are_words(lines) and not any(line.words for line in lines)):
        said = content.get("text")
        return lines_from(lines, _text(said, f"{name}, 'text'") if isinstance(said, str) else "")
    if "words" in keys and lines and not any(line.words for line in lines):
        whole = Cue(lines[0].start, lines[-1].end, "")
        return _with_their_words(lines, _words(content["words"], whole, name))
    return lines


def read_table(text: str, name: str) -> list[Cue]:
    """Reads OpenAI's TSV or whisper.cpp's CSV, whose times are milliseconds."""
    heading, lines = TABLE_HEADING.match(text), []
    assert heading
    for number, row in list(lines_of(text))[1:]:
        cells = row.split(heading[1], 3 if heading[2] else 2)
        if len(cells) < 2 or not all(re.fullmatch(r"\d{1,9}", cell) for cell in cells[:2]):
            remedy = "Write the start and the end in milliseconds, and then the text."
            raise UserError(f"{name}, line {number}: found {row[:80]!r}.", remedy)
        start, end = int(cells[0]) / 1000, int(cells[1]) / 1000
        said = cells[-1] if len(cells) > 2 else ""
        if heading[1] == ",":
            said = re.sub(r'["\\]"', '"', said.removeprefix('"').removesuffix('"'))
        lines.append(Cue(start, max(start, end), said))
    return lines


def starts_again(previous: Cue, cue: Cue) -> bool:
    """Whether the times go back to the beginning, as when each window is timed from zero."""
    reached = previous.start if previous.end == math.inf else previous.end
    is_early = cue.start < min(_WINDOW_SECONDS, reached / 2, reached - 2)
    return is_early and cue.start <= previous.start


def restart_error(place: str, previous: Cue, cue: Cue) -> UserError:
    return UserError(
        f"{place}: the times start again, at {cue.start:g} s after {previous.end:g} s, so they do "
        "not count from the recording's start.",
        "Add each part's offset to its times, or transcribe again (in Transformers, with "
        "chunk_length_s=30).",
    )


def _parsed(text: str, name: str) -> Any:
    try:
        # whisper.cpp leaves control characters unescaped. As a float, no number is too long.
        return json.loads(text, strict=False, parse_int=float)
    except RecursionError as error:
        raise UserError(f"{name} is nested too deeply to be Whisper's JSON.") from error
    except json.JSONDecodeError as error:
        before, after = text[: error.pos].rstrip(), text[error.pos :].lstrip()
        at = error.pos
        if after.startswith(("#", "//", "/*", ";")):
            cause, remedy = "JSON allows no comments", "Remove it."
        elif not after or error.msg.startswith("Unterminated"):
            cause = "the file ends in the middle of its JSON"
            remedy = "Copy or transcribe it again."
        elif re.match(r",\s*[]}]", after) or (before.endswith(",") and after[0] in "]}"):
            at = at if after[0] == "," else len(before) - 1
            cause, remedy = "JSON allows no trailing comma before a closing bracket", "Remove it."
        elif error.msg == "Extra data":
            cause, remedy = "more follows the end of the JSON", "Keep one transcript in a file."
        else:
            cause = f"{after[:20]!r} is not valid JSON here"
            remedy = "Check the quotes, commas and brackets."
        line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
        raise UserError(f"{name}, line {line}, column {column}: {cause}.", remedy) from error


def _lines(entries: list[Any], name: str, key: str) -> list[Cue]:
    """A line without an end lasts until the next, and the last such line for ever."""
    lines: list[Cue] = []
    for number, entry in enumerate(entries, 1):
        place = f"{name}, entry {number} of '{key}'"
        start, end, text = _fields(entry, place)
        if not text.strip():
            continue
        if start is None:
            cause = f"{place}: the start time is null, NaN or missing."
            raise UserError(cause, "Give it in seconds.")
        line = Cue(start, math.inf if end is None else max(start, end), text)
        if lines and lines[-1].end == math.inf:
            lines[-1] = lines[-1]._replace(end=max(lines[-1].start, start))
        if lines and starts_again(lines[-1], line):
            raise restart_error(place, lines[-1], line)
        words = _words_in(entry, line, place) if isinstance(entry, dict) else []
        lines.append(with_words(line, words) if words else line)
    return lines


def _words_in(entry: dict[str, Any], line: Cue, place: str) -> list[Cue]:
    if isinstance(entry.get("words"), list):
        return _words(entry["words"], line, place)
    if not isinstance(entry.get("tokens"), list):
        return []
    tokens = _words([token for token in entry["tokens"] if isinstance(token, dict)], line, place)
    # When whisper.cpp skips silence, it corrects the times of the lines, but not of their tokens.
    is_inside = all(line.start - 1 <= token.start <= line.end + 1 for token in tokens)
    return tokens if is_inside and any(token.end > token.start for token in tokens) else []


def _words(entries: list[Any], line: Cue, place: str) -> list[Cue]:
    """WhisperX leaves numbers untimed. They get the time between their neighbours."""
    fields = [_fields(entry, f"{place}, word {n}") for n, entry in enumerate(entries, 1)]
    fields = [word for word in fields if not _SPECIAL_TOKEN.fullmatch(word[2])]
    if all(start is None for start, _, _ in fields):
        return []
    limits = [line.end]
    for start, _, _ in reversed(fields[1:]):
        limits.append(limits[-1] if start is None else start)
    words: list[Cue] = []
    for (start, end, text), limit in zip(fields, reversed(limits), strict=True):
        if start is None:
            start = words[-1].end if words else min(line.start, limit)
        if end is None:
            end = min(limit, start + 1)
        words.append(Cue(start, max(start, end), text))
    return words


def _with_their_words(lines: list[Cue], words: list[Cue]) -> list[Cue]:
    """Gives each word to the line that its middle is in, or nearest to."""
    borders = [(line.end + following.start) / 2 for line, following in pairwise(lines)]
    shares: list[list[Cue]] = [[] for _ in lines]
    for word in words:
        shares[bisect_right(borders, (word.start + word.end) / 2)].append(word)
    return [with_words(line, share) for line, share in zip(lines, shares, strict=True)]


def _fields(entry: Any, place: str) -> tuple[float | None, float | None, str]:
    """The start and end in seconds, where they are given, and the text."""
    if isinstance(entry, list) and len(entry) == 4:  # faster-whisper's words as named tuples.
        entry = dict(zip(("start", "end", "word"), entry, strict=False))
    if not isinstance(entry, dict):
        raise UserError(f"{place}: found {_shown(entry)}.", "Give an object with times and a text.")
    times, per_second = entry.get("timestamp") or [entry.get("start"), entry.get("end")], 1
    if isinstance(offsets := entry.get("offsets"), dict):
        times, per_second = [offsets.get("from"), offsets.get("to")], 1000
    if not isinstance(times, list) or len(times) != 2:
        cause = f"{place}: 'timestamp' is {_shown(times)}."
        raise UserError(cause, "Give [start, end] in seconds.")
    start = _seconds(times[0], per_second, f"{place}: the start time")
    end = _seconds(times[1], per_second, f"{place}: the end time")
    return start, end, _text(entry.get("word", entry.get("text")), place)


def _seconds(value: Any, per_second: int, subject: str) -> float | None:
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?", value):
        value = float(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if not isinstance(value, float) or not 0 <= value / per_second <= 3600 * _MOST_HOURS:
        remedy = f"Give a number from 0 up to {_MOST_HOURS:,} hours."
        raise UserError(f"{subject} is {_shown(value)}.", remedy)
    return value / per_second


def _text(value: Any, place: str) -> str:
    if not isinstance(value, str):
        raise UserError(f"{place}: the text is {_shown(value)}.", "Give a string as 'text'.")
    if half := re.search(r"[\ud800-\udfff]", value):
        found = f"{_shown(half[0])}, which is half of a character (a lone surrogate)"
        raise UserError(f"{place}: the text holds {found}.", "Remove it.")
    return re.sub(r"[\t\r\n]", " ", value)


def _shown(value: Any) -> str:
    return "null or missing" if value is None else json.dumps(value)[:40]
