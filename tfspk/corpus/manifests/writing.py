"""Writes some of a corpus's clips, under new speakers, as a manifest that `delimited` reads."""

from collections.abc import Sequence
from pathlib import Path

from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.spreadsheets import write_csv
from tfspk.corpus.table import Corpus

COLUMNS = ["path", "speaker", "start", "end", "channel"]


def unlistable(corpus: Corpus) -> str | None:
    """Why no manifest can name these clips, if none can."""
    for row in range(len(corpus)):
        if (origin := corpus.origin(row)).part is None:
            return f"a manifest lists audio files, and {corpus.ids[row]} is in none of its own"
        if origin.path != origin.path.encode(errors="replace").decode():
            return f"the name of the file {corpus.ids[row]} is not UTF-8"
    return None


def require_listable(corpus: Corpus, path: Path) -> None:
    if path.is_dir() or path.suffix.lower() != ".csv":
        raise UserError(f"{path} will be a CSV file. Give a name that ends in .csv.")
    if reason := unlistable(corpus):
        raise UserError(f"Cannot write {path}: {reason}. Give a folder of audio, or a manifest.")


def write_manifest(
    path: Path, corpus: Corpus, rows: NDArray, speakers: Sequence[str] | NDArray
) -> None:
    """`path,speaker`, with `start`, `end` and `channel` only where a clip is part of a file."""
    table: list[list[object]] = [[*COLUMNS]]
    for row, speaker in zip(rows.tolist(), speakers, strict=True):
        origin = corpus.origin(row)
        assert origin.part is not None
        start, end, channel = origin.part
        times = [None if each is None else round(each, 6) for each in (start, end)]
        table.append([origin.path, speaker, *times, channel])
    used = [at for at in range(5) if at < 2 or any(line[at] is not None for line in table[1:])]
    write_csv(path, ([line[at] for at in used] for line in table))
