"""Matches timed words to the text of their line, and groups words that have no line into lines.

Tools list words without their punctuation or spaces, or as tokens. So a line's text says what is
written, and its words say only when. Here each word's text begins with any space before it.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from statistics import median

from tfspk.diarization.turns import Cue

# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese put no space between words.
_UNSPACED = re.compile(
    r"[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef"
    r"\U00020000-\U0003ffff]"
)
_LETTER = re.compile(r"[^\W_]|\ufffd")  # U+FFFD stands for part of a letter.
_OPENING = "([¿¡«“「『（"  # noqa: RUF001
_SENTENCE_END = re.compile(r"[.?!…。？！؟।][\"'”»」)]?$")  # noqa: RUF001
_MOST_LETTERS_COMPARED = 1000  # Comparing takes quadratic time. 30 s of speech have about 400.
_LINE_CHARACTERS, _LINE_SECONDS, _PAUSE_SECONDS = 84, 10, 1


def with_words(line: Cue, words: Sequence[Cue]) -> Cue:
    """The line with its text shared out among the words, or with none if they do not fit it."""
    text, found = line.text, list[Cue]()
    places = [letter.start() for letter in _LETTER.finditer(text)]
    cuts, last = [0], -1
    for word, letter in zip(words, _first_letters(text, words), strict=False):
        if letter is None:
            continue
        cut = _cut_before(text, places[letter - 1] + 1, places[letter]) if letter > 0 else None
        if not found:
            found.append(word)
        elif letter > last and cut is not None:
            found.append(word)
            cuts.append(cut)
        else:  # A further token of the same word.
            found[-1] = found[-1]._replace(end=max(found[-1].end, word.end))
        last = letter
    texts = (text[start:end] for start, end in pairwise([*cuts, len(text)]))
    return line._replace(words=tuple(word._replace(text=next(texts)) for word in found))


def are_words(cues: Sequence[Cue]) -> bool:
    """Whether a tool has listed single words where lines would be."""
    return (
        len(cues) > 1
        and sum(" " in cue.text.strip() for cue in cues) <= len(cues) / 10
        and median(len(_UNSPACED.findall(cue.text)) for cue in cues) <= 4
        and median(min(cue.end - cue.start, 2) for cue in cues) <= 1.5
    )


def lines_from(words: Sequence[Cue], text: str = "") -> list[Cue]:
    """Lines that end with a sentence, at a pause, or when full. `text` is all that was said."""
    whole = with_words(Cue(0, 0, text), words).words
    lines: list[list[Cue]] = []
    for word in whole or with_words(Cue(0, 0, _joined(words)), words).words:
        if not lines or _is_complete(lines[-1], word):
            lines.append([])
        lines[-1].append(word)
    return [line_of(line) for line in lines]


def line_of(words: Sequence[Cue]) -> Cue:
    text = "".join(word.text for word in words).strip()
    end = max(word.end for word in words)
    return Cue(words[0].start, end, text, words[0].speaker, tuple(words))


def _is_complete(line: list[Cue], following: Cue) -> bool:
    return (
        bool(_SENTENCE_END.search(line[-1].text))
        or following.start - line[-1].end > _PAUSE_SECONDS
        or following.start - line[0].start > _LINE_SECONDS
        or sum(len(word.text) for word in [*line, following]) > _LINE_CHARACTERS
    )


def _joined(words: Sequence[Cue]) -> str:
    if any(word.text != word.text.strip() for word in words):
        return "".join(word.text for word in words)
    return "".join(word.text if _UNSPACED.match(word.text) else f" {word.text}" for word in words)


def _first_letters(text: str, words: Sequence[Cue]) -> list[int | None]:
    """Which of the text's letters each word begins at. None for a word that the text lacks."""
    spellings = [_letters(word.text) for word in words]
    written, spoken = _letters(text), [letter for word in spellings for letter in word]
    matches: list[int | None] = list(range(len(spoken)))
    if spoken != written:
        if max(len(spoken), len(written)) > _MOST_LETTERS_COMPARED:
            return []
        matcher = SequenceMatcher(None, spoken, written, autojunk=False)
        for _, start, end, to_start, to_end in matcher.get_opcodes():
            size, to_size = end - start, to_end - to_start
            for n in range(size):  # Letters that differ are spread evenly over their counterparts.
                matches[start + n] = to_start + n * to_size // size if to_size else None
    firsts, at = [], 0
    for spelling in spellings:
        firsts.append(next((n for n in matches[at : at + len(spelling)] if n is not None), None))
        at += len(spelling)
    return firsts


def _letters(text: str) -> list[str]:
    return [letter.lower() for letter in _LETTER.findall(text)]


def _cut_before(text: str, start: int, end: int) -> int | None:
    """Where to cut the spaces and punctuation between two letters. None inside a word."""
    between = text[start:end]
    if " " in between:
        return start + len(between[: between.rindex(" ")].rstrip(_OPENING + " "))
    if _UNSPACED.search(text, start - 1, end + 1):
        return start + len(between.rstrip(_OPENING))
    return None
