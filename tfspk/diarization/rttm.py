"""NIST's RTTM files of turns, and UEM files of the regions to score."""

import logging
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfspk.base.errors import UserError, some_of
from tfspk.base.text import numbered_lines
from tfspk.diarization.turns import Diarization, Turn

log = logging.getLogger(__name__)

_RTTM = "SPEAKER file 1 onset duration <NA> <NA> name <NA> <NA>"
_OTHER_TYPES = {
    *("SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH"),
    *("FILLER", "EDIT", "IP", "SU", "CB", "A/P"),
}
_NOT_A_NAME = re.compile(r"<NA>|NA|[-+.\de]+", re.IGNORECASE)


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    """Each recording's turns, from a file or from every .rttm file under a folder."""
    recordings: dict[str, list[Turn]] = {}
    sources: dict[str, Path] = {}
    channels: dict[str, set[str]] = {}
    skipped = []
    for file, place, fields in _rows(path, ".rttm"):
        if fields[0].upper() in _OTHER_TYPES:
            skipped += [place] * (fields[0].upper() != "SPKR-INFO")
            continue
        is_whole = 8 <= len(fields) <= 10 and all(map(_NOT_A_NAME.fullmatch, fields[8:]))
        if fields[0].upper() != "SPEAKER" or not is_whole or fields[7] == "<NA>":
            raise _malformed(place, fields, f"'{_RTTM}', with no space in a name")
        name, (start, length) = fields[1], _seconds(place, fields[3:5])
        if sources.setdefault(name, file) != file:
            raise UserError(f"{sources[name]} and {place} both have turns of {name}. Keep one.")
        channels.setdefault(name, set()).add(fields[2])
        recordings.setdefault(name, []).append(Turn(start, start + length, fields[7]))
    if skipped:
        log.warning("Skipped %d line(s) that are no turns: %s.", len(skipped), some_of(skipped))
    if several := [name for name, found in channels.items() if len(found) > 1]:
        log.warning("In %s, the channels of %s are scored as one.", path, some_of(several))
    return recordings


def read_uem(path: Path) -> dict[str, list[tuple[float, float]]]:
    """Each recording's regions in seconds, from a file or a folder."""
    regions: dict[str, list[tuple[float, float]]] = {}
    for _, place, fields in _rows(path, ".uem"):
        if len(fields) != 4:
            raise _malformed(place, fields, "'file 1 onset offset'")
        start, end = _seconds(place, fields[2:])
        if end < start:
            raise _malformed(place, fields, "an offset after the onset, not a duration")
        regions.setdefault(fields[0], []).append((start, end))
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
    for name in names:
        field = "".join(each if each.isprintable() and each != " " else "_" for each in name)
        while field in fields.values() or field == "<NA>":
            field += "_"
        fields[name] = field
    return fields


def files_in(path: Path, suffix: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [each for each in sorted(path.rglob("[!.]*")) if each.suffix.lower() == suffix]
    if not found:
        raise UserError(f"{path} holds no {suffix} file. Check the path.")
    return found


def _rows(path: Path, suffix: str) -> Iterator[tuple[Path, str, list[str]]]:
    for file in files_in(path, suffix):
        for number, line in numbered_lines(file):
            if not line.startswith((";;", "#")):
                yield file, f"{file}, line {number}", unicodedata.normalize("NFC", line).split()


def _seconds(place: str, fields: list[str]) -> list[float]:
    try:
        times = [float(each) for each in fields]
    except ValueError:
        times = [math.nan]
    if not all(0 <= each < math.inf for each in times):
        raise _malformed(place, fields, "times in seconds from 0, with a decimal point")
    return times


def _malformed(place: str, fields: list[str], wanted: str) -> UserError:
    return UserError(f"{place}: found {' '.join(fields)[:120]!r}. Write {wanted}.")
