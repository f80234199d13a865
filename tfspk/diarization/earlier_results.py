"""Finds whom a label such as speaker2 meant in the result that the user saw.

Labels change with the model and the settings, so a person is identified by when they spoke.
"""

import json
import unicodedata
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.base.arguments import File
from tfspk.base.errors import UserError
from tfspk.base.text import read_text
from tfspk.diarization.conversation import Conversation
from tfspk.diarization.formats.rttm import as_fields, read_rttm
from tfspk.diarization.formats.timeline import TimelineReader
from tfspk.diarization.history import GIVE_SEEN, recall
from tfspk.diarization.segmentation import FRAME
from tfspk.diarization.turns import Diarization, Turn

Seen = Diarization | File
Solos = dict[str, NDArray[np.bool_]]  # For each label, the frames in which only that person talks.

_LARGEST_FILE = 2**30
_AGREEMENT = 2 / 3  # Of a label's speech in each result, the share that all results must give it.


class _Result(NamedTuple):
    """An earlier result. `seconds` and `source` have their defaults if its format lacks them."""

    name: str
    turns: list[Turn]
    seconds: float | None = None
    source: str = ""


def earlier_solos(
    conversation: Conversation, labels: Collection[str], seen: Seen | None, settings: str | None
) -> Solos:
    """Looks up the labels in `seen`, or else in the history. Empty if there is no earlier result.

    `settings` are this run's, if the user gave any. Repeating those of the latest result picks it.
    """
    name = conversation.waveform.name
    if seen is not None:
        for result in _read_results(seen):
            if _is_of(result, conversation):
                return solos_in([result.turns], labels, conversation)
        cause = f"`seen` is not a result of {name}."
        raise UserError(cause, "Give one that is.", path=name, code="invalid_argument")
    shown = recall(conversation) if labels else []
    looked_at = [result for result in shown if result.settings is not None]
    if looked_at and (looked_at[-1].part, looked_at[-1].settings) == (conversation.part, settings):
        shown = looked_at[-1:]
    if any(result.part != conversation.part for result in shown):
        cause = f"Other parts of {name} have been diarized, with labels of their own."
        raise UserError(cause, GIVE_SEEN, path=name)
    return solos_in([result.turns for result in shown], labels, conversation) if shown else {}


def solos_in(
    results: Sequence[Sequence[Turn]], labels: Collection[str], conversation: Conversation
) -> Solos:
    """The speech that all of the results give to each label. Refuses one that they disagree on."""
    solos, name = {}, conversation.waveform.name
    for label in labels:
        having = [turns for turns in results if any(turn.speaker == label for turn in turns)]
        if not having:
            present = ", ".join(dict.fromkeys(turn.speaker for turn in results[-1])) or "nobody"
            cause = f"`enroll` names '{label}', and the result has {present}."
            raise UserError(cause, code="invalid_argument")
        versions = np.array([_solo(turns, label, conversation.seconds) for turns in having])
        solos[label] = np.logical_and.reduce(versions)
        if solos[label].sum() < _AGREEMENT * versions.sum(axis=1).max():
            cause = f"{label} is not the same person in all results that were shown for {name}."
            raise UserError(cause, GIVE_SEEN, path=name)
    return solos


def _solo(turns: Sequence[Turn], label: str, seconds: float) -> NDArray[np.bool_]:
    own, others = np.zeros((2, round(seconds / FRAME) + 1), np.bool_)
    for start, end, speaker in turns:
        (own if speaker == label else others)[round(start / FRAME) : round(end / FRAME)] = True
    return own & ~others


def _is_of(result: _Result, conversation: Conversation) -> bool:
    if not all(0 <= turn.start <= turn.end < conversation.seconds + 1 for turn in result.turns):
        return False
    if result.source:
        return result.source == conversation.source
    if result.seconds is not None and abs(result.seconds - conversation.seconds) > 0.01:
        return False
    theirs, own = (unicodedata.normalize("NFC", name) for name in (result.name, conversation.name))
    return as_fields([theirs])[theirs] == as_fields([own])[own]


def _read_results(seen: Seen) -> list[_Result]:
    if isinstance(seen, Diarization):
        return [_Result(seen.recording, seen.turns, seen.seconds, seen.source)]
    if not isinstance(seen, str | PathLike):
        cause = f"`seen` is a {type(seen).__name__}."
        raise UserError(cause, "Give a Diarization or its file.", code="invalid_argument")
    path = Path(seen).expanduser()
    if path.suffix.lower() == ".rttm":
        return [_Result(name, turns) for name, turns in read_rttm(path).items()]
    if path.suffix.lower() not in (".json", ".html"):
        cause = f"`seen={path}` must be a result that ends in .json, .rttm or .html."
        raise UserError(cause, path=path, code="invalid_argument")
    text = read_text(path, _LARGEST_FILE)
    try:
        if path.suffix.lower() == ".html":
            return [_Result(*TimelineReader().read(text))]
        content = json.loads(text)
        turns = [
            Turn(float(turn["start"]), float(turn["end"]), str(turn["speaker"]))
            for turn in content["turns"]
        ]
        name, seconds = str(content["recording"]), float(content["seconds"])
        return [_Result(name, turns, seconds, content.get("source", ""))]
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        cause = f"{path} is not a result of tfspk-diarize."
        raise UserError(cause, "Give one as `seen`.", path=path, code="malformed_file") from error
