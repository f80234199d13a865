"""The features of a Kaldi directory: feats.scp, with utt2num_frames and vad.scp if present."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.corpus.assemble import assemble
from tfspk.corpus.kaldi.files import Archive, archive_cache
from tfspk.corpus.kaldi.matrices import read_layout, read_rows
from tfspk.corpus.kaldi.recordings import recording_of_each
from tfspk.corpus.kaldi.script import FORM, Script, parse_script
from tfspk.corpus.kaldi.shapes import Shapes, measure
from tfspk.corpus.kaldi.speakers import read_speakers
from tfspk.corpus.kaldi.tables import Table, is_count, read_table
from tfspk.corpus.kaldi.voiced import select_voiced
from tfspk.corpus.locations import Location
from tfspk.corpus.options import Options
from tfspk.corpus.rejects import BadUtterance, report
from tfspk.corpus.table import Corpus, Features, Origin, Reader

log = logging.getLogger(__name__)

# Segment times are rounded, so Kaldi lets a range of rows end this far past its matrix.
_RANGE_TOLERANCE = 3


@dataclass(frozen=True)
class _MatrixReader:
    script: Script
    shapes: Shapes
    open_archive: Callable[[Location], Archive]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        archive = self.open_archive(self.script.location(item))
        offset = int(self.script.offsets[item])
        layout = read_layout(archive, offset)
        if layout.rows != self.shapes.rows[item] or layout.columns != self.shapes.columns[item]:
            detail = f"the entry at byte {offset} no longer has the shape that was indexed"
            raise BadUtterance(archive.name, "unreadable", detail)
        if part := self.script.ranges.get(item):
            values = read_rows(archive, layout, start + (part[0].start or 0), count)[:, part[1]]
        else:
            values = read_rows(archive, layout, start, count)
        if values.dtype != np.float32 and np.abs(values).max() > np.finfo(np.float32).max:
            detail = f"the entry at byte {offset} has values too large for float32"
            raise BadUtterance(archive.name, "not finite", detail)
        return np.ascontiguousarray(values, np.float32)

    def origin(self, item: int) -> Origin:
        return Origin(str(self.script.location(item)), None)


def read_features(folder: Path, options: Options) -> Corpus:
    table = read_table(folder / "feats.scp", FORM)
    if not table.keys:
        raise UserError(f"{table.path} is empty. Compute the features, or remove it to use audio.")
    script = parse_script(table, range(len(table.keys)), options.allow_commands)
    table.values.clear()  # The largest column, and no longer needed.
    speakers = read_speakers(table, options.need_speakers)
    open_archive = archive_cache()
    listed_rows = _listed_rows(folder / "utt2num_frames", table)
    shapes = measure(script, table.keys, listed_rows, open_archive)
    lengths, widths = _within_ranges(table, script, shapes)
    _warn_of_stale_lengths(table, listed_rows, lengths)
    problems = dict(shapes.problems)
    for entry in np.flatnonzero(lengths == 0).tolist():
        empty = BadUtterance(str(script.location(entry)), "empty", "its matrix has no frames")
        problems.setdefault(entry, empty)
    width = _common_width(table, widths, lengths > 0)

    reader: Reader = _MatrixReader(script, shapes, open_archive)
    if (folder / "vad.scp").exists():
        reader, lengths, unvoiced = select_voiced(table, reader, lengths, open_archive, options)
        problems.update(unvoiced)
    rejects = [
        problems[row].rejected(table.keys[row], table.place(row)) for row in sorted(problems)
    ]
    report(str(folder), rejects, options.on_reject)
    return assemble(
        str(folder),
        Features(width),
        reader,
        ids=table.keys,
        lengths=lengths,
        speakers=speakers,
        sessions=recording_of_each(table),
    )


def _listed_rows(path: Path, utterances: Table) -> NDArray[np.int64] | None:
    if not path.exists():
        return None
    form = "<utterance> <number of frames>"
    table = read_table(path, form)
    for row, value in enumerate(table.values):
        if not is_count(value):
            raise table.malformed(row, form)
    rows = table.rows_of(utterances.keys)
    return np.array([int(table.values[row]) if row >= 0 else -1 for row in rows], np.int64)


def _within_ranges(
    table: Table, script: Script, shapes: Shapes
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each entry's frames and width, once its range is applied."""
    lengths, widths = shapes.rows.copy(), shapes.columns.copy()
    clipped = []
    for entry, (rows, columns) in script.ranges.items():
        if entry in shapes.problems:
            continue
        if (columns.stop or 0) > widths[entry]:
            raise UserError(
                f"{table.place(entry)} asks for column {columns.stop - 1} of a matrix of width "
                f"{widths[entry]}. Correct the range; columns count from 0."
            )
        if (rows.stop or 0) > lengths[entry] + _RANGE_TOLERANCE:
            clipped.append(f"{table.keys[entry]} ({table.place(entry)})")
        lengths[entry] = len(range(lengths[entry])[rows])
        widths[entry] = len(range(widths[entry])[columns])
    if clipped:
        log.warning(
            "Clipped %d range(s) that end after their matrix: %s.", len(clipped), some_of(clipped)
        )
    return lengths, widths


def _warn_of_stale_lengths(
    table: Table, listed: NDArray[np.int64] | None, lengths: NDArray[np.int64]
) -> None:
    if listed is None:
        return
    stale = np.flatnonzero((listed >= 0) & (lengths > 0) & (listed != lengths))
    if len(stale):
        log.warning(
            "%s is wrong for %d utterance(s), such as '%s' (%d frames, not %d); using the "
            "archives' own lengths.",
            *(table.path.with_name("utt2num_frames"), len(stale), table.keys[stale[0]]),
            *(lengths[stale[0]], listed[stale[0]]),
        )


def _common_width(table: Table, widths: NDArray[np.int64], usable: NDArray[np.bool_]) -> int:
    found, counts = np.unique(widths[usable], return_counts=True)
    width = int(found[counts.argmax()]) if len(found) else 0
    if len(found) > 1:
        odd, usual = (int((usable & test).argmax()) for test in (widths != width, widths == width))
        raise UserError(
            f"{table.place(odd)}: '{table.keys[odd]}' has features of width {widths[odd]}, but "
            f"'{table.keys[usual]}' on line {table.lines[usual]} has width {width}. "
            "Compute all features with one configuration."
        )
    return width
