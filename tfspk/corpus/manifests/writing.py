"""Writes some of a corpus's clips, under new speakers, as a manifest that `delimited` reads."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.spreadsheets import write_csv
from tfspk.corpus.table import Corpus

COLUMNS = ["path", "speaker", "start", "end", "channel"]


def unlistable(corpus: Corpus) -> str | None:
    """The reason why a manifest cannot name these clips, or None if it can."""
    for row in range(len(corpus)):
        origin = corpus.origin(row)
        if origin.part is None:
            return f"a manifest lists audio files, and {corpus.ids[row]} is in none of its own"
        if origin.path != origin.path.encode(errors="replace").decode():
            return f"the name of the file {corpus.ids[row]} is not UTF-8"
    return None


def require_listable(corpus: Corpus, path: Path) -> None:
    if path.is_dir() or path.suffix.lower() != ".csv":
        raise UserError(f"{path} will be a CSV file.", "Give a name that ends in .csv.", path=path)
    if reason := unlistable(corpus):
        remedy = "Give a folder of audio, or a manifest."
        raise UserError(f"Cannot write {path}: {reason}.", remedy, path=path, code="unsupported")


def write_manifest(
    path: Path, corpus: Corpus, rows: NDArray, speakers: Sequence[str] | NDArray
) -> None:
    """Writes `path,speaker`, and `start`, `end` or `channel` if any clip needs that column."""
    lines: list[list[object]] = [[*COLUMNS]]
    for row, speaker in zip(rows.tolist(), speakers, strict=True):
        origin = corpus.origin(row)
        assert origin.part is not None
        start, end, channel = origin.part
        times = [None if time is None else round(time, 6) for time in (start, end)]
        lines.append([origin.path, speaker, *times, channel])
    optional = [any(line[column] is not None for line in lines[1:]) for column in (2, 3, 4)]
    used = [True, True, *optional]
    write_csv(path, (compress(line, used) for line in lines))
