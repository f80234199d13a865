"""Finds whom a label such as speaker2 meant in the result that the user saw.

Labels change with the model and the settings, so what stands for the person is when they spoke.
"""

import json
import unicodedata
from collections.abc import Collection, Sequence
from html.parser import HTMLParser
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.text import read_text
from tfspk.diarization.conversation import Conversation
from tfspk.diarization.formats.rttm import as_fields, read_rttm
from tfspk.diarization.history import recall
from tfspk.diarization.segmentation import FRAME
from tfspk.diarization.turns import Diarization, Turn

Seen = Diarization | str | PathLike[str]
# For each label, the frames of the recording in which that speaker talks alone.
Solos = dict[str, NDArray[np.bool_]]

_LARGEST_FILE = 2**30
_AGREEMENT = 2 / 3  # Of a label's speech in each result, the share that all results must give it.
_NAME_IT = "Give the result that you looked at as `seen`: its .json, .rttm or .html file."


class _Result(NamedTuple):
    """`source` is empty, and `seconds` None, where the format does not hold it."""

    name: str
    source: str
    seconds: float | None
    turns: list[Turn]


def solos_in_seen(seen: Seen, labels: Collection[str], recording: Conversation) -> Solos:
    """From a result that the user names. One of another recording is refused."""
    if isinstance(seen, Diarization):
        results = [_Result(seen.recording, seen.source, seen.seconds, seen.turns)]
    elif isinstance(seen, str | PathLike):
        results = _read_results(Path(seen).expanduser())
    else:
        raise UserError(f"`seen` is a {type(seen).__name__}. Give a Diarization or its file.")
    for result in results:
        if _is_of(result, recording):
            return solos_in([result.turns], labels, recording)
    raise UserError(f"`seen` is not a result of {recording.waveform.name}. Give one that is.")


def solos_in_history(
    labels: Collection[str], recording: Conversation, repeated: str | None
) -> Solos | None:
    """From the results that were shown for this recording, or None if there are none.

    Args:
        repeated: This run's settings, if the user gave any. Where they are those of the latest
            result, they say that this is the one. Settings that were left out say nothing.
    """
    if not (shown := recall(recording)):
        return None
    looked_at = [result for result in shown if result.settings is not None]
    if looked_at and (looked_at[-1].part, looked_at[-1].settings) == (recording.part, repeated):
        return solos_in([looked_at[-1].turns], labels, recording)
    if any(result.part != recording.part for result in shown):
        raise UserError(
            f"Other parts of {recording.waveform.name} have been diarized, with labels of their "
            f"own. {_NAME_IT}"
        )
    return solos_in([result.turns for result in shown], labels, recording)


def solos_in(
    results: Sequence[Sequence[Turn]], labels: Collection[str], recording: Conversation
) -> Solos:
    """The speech that all of the results give to each label. Refuses one that they disagree on."""
    solos = {}
    for label in labels:
        having = [turns for turns in results if any(turn.speaker == label for turn in turns)]
        if not having:
            present = ", ".join(dict.fromkeys(turn.speaker for turn in results[-1])) or "nobody"
            raise UserError(f"`enroll` names '{label}', and the result has {present}.")
        versions = np.array([_solo(turns, label, recording) for turns in having])
        solos[label] = np.logical_and.reduce(versions)
        if solos[label].sum() < _AGREEMENT * versions.sum(axis=1).max():
            raise UserError(
                f"{label} is not the same person in all results that were shown for "
                f"{recording.waveform.name}. {_NAME_IT}"
            )
    return solos


def _solo(turns: Sequence[Turn], label: str, recording: Conversation) -> NDArray[np.bool_]:
    own, others = np.zeros((2, round(recording.seconds / FRAME) + 1), np.bool_)
    for start, end, speaker in turns:
        (own if speaker == label else others)[round(start / FRAME) : round(end / FRAME)] = True
    return own & ~others


def _is_of(result: _Result, recording: Conversation) -> bool:
    if not all(0 <= turn.start <= turn.end < recording.seconds + 1 for turn in result.turns):
        return False
    if result.source:
        return result.source == recording.source
    if result.seconds is not None and abs(result.seconds - recording.seconds) > 0.01:
        return False
    theirs, own = (
        as_fields([name])[name] for name in map(_composed, (result.name, recording.name))
    )
    return theirs == own


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _read_results(path: Path) -> list[_Result]:
    kind = path.suffix.lower()
    if kind == ".rttm":
        return [_Result(name, "", None, turns) for name, turns in read_rttm(path).items()]
    if kind not in (".json", ".html"):
        raise UserError(f"`seen={path}` must be a result that ends in .json, .rttm or .html.")
    text = read_text(path, _LARGEST_FILE)
    try:
        return [_from_json(text) if kind == ".json" else _TimelineReader().read(text)]
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise UserError(f"{path} is not a result of tfspk-diarize. Give one as `seen`.") from error


def _from_json(text: str) -> _Result:
    content = json.loads(text)
    turns = [
        Turn(float(turn["start"]), float(turn["end"]), str(turn["speaker"]))
        for turn in content["turns"]
    ]
    source = content.get("source", "")
    return _Result(str(content["recording"]), source, float(content["seconds"]), turns)


class _TimelineReader(HTMLParser):
    """Reads the turns back from the lanes that `timeline_page` draws."""

    def read(self, page: str) -> _Result:
        self._name, self._speaker, self._seconds = "", "", 0.0
        self._turns: list[Turn] = []
        self.feed(page)
        if not self._seconds:
            raise ValueError("The page has no lanes.")
        return _Result(self._name, "", self._seconds, self._turns)

    def handle_data(self, data: str) -> None:
        if self.lasttag == "title":
            self._name = self._name or data

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {key: value or "" for key, value in attrs}
        if attributes.get("class") == "lanes":
            self._seconds = float(attributes["data-seconds"])
        elif attributes.get("class") == "name":
            self._speaker = attributes["title"]
        elif tag == "span" and "data-start" in attributes:
            start = float(attributes["data-start"])
            percent = float(attributes["style"].split("width:")[1].split("%")[0])
            self._turns.append(Turn(start, start + self._seconds * percent / 100, self._speaker))
