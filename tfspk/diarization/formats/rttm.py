"""NIST's RTTM files of turns, and UEM files of the regions to score."""

import logging
import math
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from tfspk.base.errors import UserError, some_of
from tfspk.base.text import lines_of, read_text
from tfspk.diarization.turns import Diarization, Turn

log = logging.getLogger(__name__)

_RTTM = "SPEAKER file 1 onset duration <NA> <NA> name <NA> <NA>"
_OTHER_TYPES = {
    *("SPKR-INFO", "SEGMENT", "NO_RT_METADATA", "LEXEME", "NON-SPEECH"),
    *("FILLER", "EDIT", "IP", "SU", "CB", "A/P"),
}
_CONFIDENCE = re.compile(r"<NA>|NA|-|[-+]?[\d.]+(?:e[-+]?\d+)?\*?", re.IGNORECASE)
_MOST_BYTES, _MOST_SECONDS = 2**28, 10**10

Regions = dict[str, list[tuple[float, float]]]


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    """Each recording's turns, from a file or from every .rttm file under a folder."""
    return read_reference(path)[0]


def read_reference(path: Path) -> tuple[dict[str, list[Turn]], Regions]:
    """Each recording's turns, and the regions that its NOSCORE lines leave out."""
    recordings: dict[str, list[Turn]] = {}
    unscored: Regions = {}
    sources: dict[str, Path] = {}
    channels: dict[str, set[str]] = {}
    confidences: dict[tuple[str, str], dict[str, str]] = {}
    noises = []
    for file, place, fields in _rows(path, ".rttm"):
        kind = fields[0].upper()
        if kind == "NOSCORE":
            if len(fields) < 5:
                raise _malformed(place, fields, "'NOSCORE file 1 onset duration'")
            start, length = _seconds(place, fields[3:5])
            unscored.setdefault(fields[1], []).append((start, start + length))
        elif kind == "NON-LEX":
            noises.append(place)
        elif kind not in _OTHER_TYPES:
            turn, name = _turn(place, fields), fields[1]
            if sources.setdefault(name, file) != file:
                raise UserError(f"{sources[name]} and {place} both have turns of {name}. Keep one.")
            recordings.setdefault(name, []).append(turn)
            channels.setdefault(name, set()).add(fields[2])
            if len(fields) > 8 and fields[8][0].isdecimal():
                confidences.setdefault((name, turn.speaker), {}).setdefault(fields[8], place)
    _refuse_numbered_names(confidences)
    if noises:
        log.warning("Unlike md-eval, tfspk scores NON-LEX regions: %s.", some_of(noises, 1))
    if several := [name for name, found in channels.items() if len(found) > 1]:
        log.warning("In %s, the channels of %s are scored as one.", path, some_of(several))
    return recordings, unscored


def read_uem(path: Path, recordings: Container[str] = ()) -> Regions:
    """Each recording's regions in seconds, from a file or a folder.

    As in md-eval, 'audio/call.sph' stands for 'call', unless `recordings` has the longer name.
    """
    regions: Regions = {}
    for _, place, fields in _rows(path, ".uem"):
        if len(fields) != 4:
            raise _malformed(place, fields, "'file 1 onset offset'")
        start, end = _seconds(place, fields[2:])
        if end < start:
            raise _malformed(place, fields, "an offset after the onset, not a duration")
        file = re.split(r"[/\\]", fields[0])[-1]
        names = [fields[0], file, file.rpartition(".")[0], re.sub(r"\.[^.]*", "", file, count=1)]
        name = next((name for name in names if name in recordings), fields[0])
        regions.setdefault(name, []).append((start, end))
    if not regions:
        raise UserError(f"{path} lists no region to score. Add some, or drop `uem` to score all.")
    return regions


def rttm_text(found: Diarization) -> str:
    names, (recording,) = as_fields(found.speakers), as_fields([found.recording]).values()
    return "".join(
        f"SPEAKER {recording} 1 {start:.3f} {end - start:.3f} <NA> <NA> {names[who]} <NA> <NA>\n"
        for start, end, who in found.turns
    )


def as_fields(names: Iterable[str]) -> dict[str, str]:
    """A field cannot hold a space, and two names must not become one."""
    fields: dict[str, str] = {}
    taken = {"<NA>"}
    for name in names:
        field = "".join(char if char.isprintable() and char != " " else "_" for char in name)
        while field in taken:
            field += "_"
        fields[name] = field
        taken.add(field)
    return fields


def files_in(path: Path, suffix: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in sorted(path.rglob("[!.]*")) if file.suffix.lower() == suffix]
    if not found:
        raise UserError(f"{path} holds no {suffix} file. Check the path.")
    return found


def _rows(path: Path, suffix: str) -> Iterator[tuple[Path, str, list[str]]]:
    for file in files_in(path, suffix):
        for number, line in lines_of(read_text(file, _MOST_BYTES)):
            if not line.startswith((";", "#")):
                fields = unicodedata.normalize("NFC", re.split(r"\s;[;\s]", line)[0]).split()
                yield file, f"{file}, line {number}", fields


def _turn(place: str, fields: list[str]) -> Turn:
    is_whole = 8 <= len(fields) <= 10 and all(map(_CONFIDENCE.fullmatch, fields[8:]))
    if fields[0].upper() != "SPEAKER" or not is_whole or fields[7] == "<NA>":
        raise _malformed(place, fields, f"'{_RTTM}', with no space in a name")
    start, length = _seconds(place, fields[3:5])
    return Turn(start, start + length, fields[7])


def _refuse_numbered_names(confidences: dict[tuple[str, str], dict[str, str]]) -> None:
    """'Speaker 1' and 'Speaker 2' would pass for one name with two confidences.

    `confidences` has, by recording and name, each number after that name and where it first is.
    """
    if not all(number.isdecimal() for numbers in confidences.values() for number in numbers):
        return
    for (_, name), numbers in confidences.items():
        if len(numbers) > 1:
            first, second, *_ = numbers
            raise UserError(
                f"{numbers[second]}: '{name} {first}' and '{name} {second}' would be read as one "
                f"speaker. Write '{name}_{second}', with no space in a name, or give a confidence "
                "a decimal point."
            )


def _seconds(place: str, fields: list[str]) -> list[float]:
    try:
        times = [float(field.rstrip("*")) for field in fields]  # NIST stars an estimate.
    except ValueError:
        times = [math.nan]
    if not all(0 <= time <= _MOST_SECONDS for time in times):
        raise _malformed(place, fields, "times in seconds from 0, with a decimal point")
    return times


def _malformed(place: str, fields: list[str], wanted: str) -> UserError:
    return UserError(f"{place}: found {' '.join(fields)[:120]!r}. Write {wanted}.")
