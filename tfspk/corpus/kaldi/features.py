"""Kaldi's features as a Corpus: feats.scp, with utt2num_frames and vad.scp if present."""

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.locations import Location
from tfspk.audio.recording import Origin
from tfspk.audio.waveform import Features
from tfspk.base.errors import UnusableAudio, counted, some_of
from tfspk.corpus.assemble import FunctionReader, assemble
from tfspk.corpus.kaldi import archives, tables
from tfspk.corpus.kaldi.archives import Archive, read_entry, read_layout, read_rows
from tfspk.corpus.kaldi.tables import KaldiTable, Script, parse_script, read_table
from tfspk.corpus.rejects import Rejected, malformed, report
from tfspk.corpus.table import Corpus, Reader, ReadOptions

log = logging.getLogger(__name__)

# Segment times are rounded, so Kaldi lets a range of rows end this far past its matrix.
_RANGE_TOLERANCE = 3
_VAD_REMEDY = "Compute the VAD again for these features, or remove vad.scp to use every frame."


@dataclass(frozen=True)
class _Shapes:
    """The stored shape of each entry; 0 x 0 for those in `problems`."""

    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    problems: dict[int, UnusableAudio]


@dataclass(frozen=True)
class _MatrixReader:
    script: Script
    shapes: _Shapes
    open_archive: Callable[[Location], Archive]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        archive = self.open_archive(self.script.location(item))
        offset = int(self.script.offsets[item])
        layout = read_layout(archive, offset)
        if layout.rows != self.shapes.rows[item] or layout.columns != self.shapes.columns[item]:
            detail = f"the entry at byte {offset} no longer has the shape that was indexed"
            raise UnusableAudio(archive.name, "unreadable", detail)
        if part := self.script.ranges.get(item):
            values = read_rows(archive, layout, start + (part[0].start or 0), count)[:, part[1]]
        else:
            values = read_rows(archive, layout, start, count)
        if values.dtype != np.float32 and np.abs(values).max() > np.finfo(np.float32).max:
            detail = f"the entry at byte {offset} has values too large for float32"
            raise UnusableAudio(archive.name, "not finite", detail)
        return np.ascontiguousarray(values, np.float32)

    def origin(self, item: int) -> Origin:
        return Origin(str(self.script.location(item)), None)


def index_features(
    name: str, table: KaldiTable, options: ReadOptions, archive: Archive | None = None
) -> Corpus:
    """Indexes an .scp table. If `archive` is given, it holds all of the table's entries."""
    if not table.keys:
        remedy = "Compute the features, or remove it to use audio."
        raise malformed(table.name, f"{table.name} is empty.", remedy)
    script = parse_script(table, range(len(table.keys)), options.allow_commands)
    table.values.clear()  # The largest column, and no longer needed.
    speakers = tables.speakers_beside(table, options.need_speakers)
    open_archive = archives.archive_cache() if archive is None else lambda _: archive
    if archive:
        script.locations[0] = archive.name
    listed_rows = _listed_rows(table)
    shapes = _measure(script, table.keys, listed_rows, open_archive)
    lengths, widths = _within_ranges(table, script, shapes)
    if listed_rows is not None:
        _warn_of_stale_lengths(table, listed_rows, lengths)
    problems = dict(shapes.problems)
    for entry in np.flatnonzero(lengths == 0).tolist():
        empty = UnusableAudio(str(script.location(entry)), "empty", "its matrix has no frames")
        problems.setdefault(entry, empty)
    width = _common_width(table, widths, lengths > 0)

    every_frame = _MatrixReader(script, shapes, open_archive)
    reader: Reader = every_frame
    if vad := table.beside("vad.scp"):
        reader, lengths, unvoiced = _select_voiced(vad, table, every_frame, lengths, options)
        problems.update(unvoiced)
    rejects = [
        Rejected.of(problems[row], table.keys[row], table.place(row)) for row in sorted(problems)
    ]
    report(name, rejects, options.on_reject)
    sessions = _recordings(table)
    return assemble(name, Features(width), reader, table.keys, lengths, speakers, sessions)


def _recordings(utterances: KaldiTable) -> list[str | None] | None:
    """The recording that each key was cut from, if there is a `segments` beside the table."""
    if not (path := utterances.beside("segments")):
        return None
    table = read_table(path, tables.SEGMENT_FORM)
    rows = table.rows_of(utterances.keys)
    return [sys.intern(tables.parse_segment(table, row)[0]) if row >= 0 else None for row in rows]


def _listed_rows(utterances: KaldiTable) -> NDArray[np.int64] | None:
    """Each key's number of frames, or -1, if there is a utt2num_frames beside the table."""
    if not (path := utterances.beside("utt2num_frames")):
        return None
    table = read_table(path, "<utterance> <number of frames>", tables.is_count)
    rows = table.rows_of(utterances.keys)
    return np.array([int(table.values[row]) if row >= 0 else -1 for row in rows], np.int64)


def _measure(
    script: Script,
    keys: Sequence[str],
    listed_rows: NDArray[np.int64] | None,
    open_archive: Callable[[Location], Archive],
) -> _Shapes:
    """Finds the shape of each entry. With `listed_rows`, few headers need to be read."""
    count = len(keys)
    shapes = _Shapes(np.zeros(count, np.int64), np.zeros(count, np.int64), {})
    key_bytes = np.fromiter((len(key.encode()) + 1 for key in keys), np.int64, count)
    in_file_order = np.lexsort((script.offsets, script.archives))
    boundaries = np.flatnonzero(np.diff(script.archives[in_file_order])) + 1
    for entries in np.split(in_file_order, boundaries):
        try:
            archive = open_archive(script.location(entries[0]))
        except UnusableAudio as error:
            shapes.problems.update(dict.fromkeys(entries.tolist(), error))
            continue
        if listed_rows is not None:
            rows = listed_rows[entries]
            width, fits = _fitting(archive, script.offsets[entries], rows, key_bytes[entries])
            shapes.rows[entries[fits]], shapes.columns[entries[fits]] = rows[fits], width
            entries = entries[~fits]
        for entry, offset in zip(entries.tolist(), script.offsets[entries].tolist(), strict=True):
            try:
                layout = read_layout(archive, offset)
                if layout.is_vector:
                    detail = f"the entry at byte {offset} is a vector, and features are matrices"
                    raise UnusableAudio(archive.name, "unreadable", detail)
                shapes.rows[entry], shapes.columns[entry] = layout.rows, layout.columns
            except UnusableAudio as error:
                shapes.problems[entry] = error.detached()
    return shapes


def _fitting(
    archive: Archive,
    offsets: NDArray[np.int64],
    rows: NDArray[np.int64],
    key_bytes: NDArray[np.int64],
) -> tuple[int, NDArray[np.bool_]]:
    """The width of the archive's first matrix, and the entries whose headers need no reading.

    If all are stored like the first, their listed rows give their sizes. An entry fits when it
    starts just where the one before ends, and the next starts just where it ends. A wrong
    offset, length or width breaks that chain, and so does a truncated file.
    """
    fits = np.zeros(len(offsets), np.bool_)
    try:
        first = read_layout(archive, int(offsets[0]))
    except UnusableAudio:
        return 0, fits
    if first.kind == archives.TEXT or first.is_vector or not first.rows:
        return 0, fits
    ends = offsets + (first.end - offsets[0]) + (rows - first.rows) * archives.bytes_per_row(first)
    adjoins = ends[:-1] + key_bytes[1:] == offsets[1:]
    fits[1:-1] = adjoins[:-1] & adjoins[1:]
    return first.columns, fits & (rows > 0) & (ends <= archive.size)


def _within_ranges(
    table: KaldiTable, script: Script, shapes: _Shapes
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each entry's frames and width, once its range is applied."""
    lengths, widths = shapes.rows.copy(), shapes.columns.copy()
    clipped = []
    for entry, (rows, columns) in script.ranges.items():
        if entry in shapes.problems:
            continue
        if (columns.stop or 0) > widths[entry]:
            asked = f"{table.place(entry)} asks for column {columns.stop - 1}"
            cause = f"{asked} of a matrix of width {widths[entry]}."
            raise malformed(table.name, cause, "Correct the range; columns count from 0.")
        if (rows.stop or 0) > lengths[entry] + _RANGE_TOLERANCE:
            clipped.append(f"{table.keys[entry]} ({table.place(entry)})")
        lengths[entry] = len(range(lengths[entry])[rows])
        widths[entry] = len(range(widths[entry])[columns])
    if clipped:
        count = counted(len(clipped), "range")
        log.warning("Clipped %s at the end of the matrix: %s.", count, some_of(clipped))
    return lengths, widths


def _warn_of_stale_lengths(
    table: KaldiTable, listed: NDArray[np.int64], lengths: NDArray[np.int64]
) -> None:
    stale = np.flatnonzero((listed >= 0) & (lengths > 0) & (listed != lengths))
    if len(stale):
        row, path = stale[0], table.beside("utt2num_frames")
        example = f"'{table.keys[row]}' ({lengths[row]} frames, not {listed[row]})"
        message = "%s is wrong for %s, such as %s; using the archives' own lengths."
        log.warning(message, path, counted(len(stale), "utterance"), example)


def _common_width(table: KaldiTable, widths: NDArray[np.int64], usable: NDArray[np.bool_]) -> int:
    found, counts = np.unique(widths[usable], return_counts=True)
    width = int(found[counts.argmax()]) if len(found) else 0
    if len(found) > 1:
        odd = int(np.argmax(usable & (widths != width)))
        usual = int(np.argmax(usable & (widths == width)))
        cause = (
            f"{table.place(odd)}: '{table.keys[odd]}' has features of width {widths[odd]}, but "
            f"'{table.keys[usual]}' on line {table.lines[usual]} has width {width}."
        )
        raise malformed(table.name, cause, "Compute all features with one configuration.")
    return width


def _select_voiced(
    path: Path,
    features: KaldiTable,
    every_frame: _MatrixReader,
    lengths: NDArray[np.int64],
    options: ReadOptions,
) -> tuple[Reader, NDArray[np.int64], dict[int, UnusableAudio]]:
    """A reader of voiced frames, each entry's count of them, and the entries left with none."""
    table = read_table(path, tables.SCRIPT_FORM)
    rows = table.rows_of(features.keys)
    if -1 in rows:
        entry = rows.index(-1)
        cause = f"{features.place(entry)}: '{features.keys[entry]}' is not in {path}."
        raise malformed(path, cause, _VAD_REMEDY)
    script = parse_script(table, rows, options.allow_commands)

    def decisions_of(item: int) -> NDArray[np.floating]:
        """`[frames]`: 1 where voiced, else 0. They are read again for each crop, to save memory."""
        archive = every_frame.open_archive(script.location(item))
        values = read_entry(archive, read_layout(archive, int(script.offsets[item]))).ravel()
        return values[script.ranges[item][0]] if item in script.ranges else values

    def read(item: int, start: int, count: int) -> NDArray[np.float32]:
        frames = np.flatnonzero(decisions_of(item))[start : start + count]
        if not len(frames):
            return every_frame.read(item, 0, 0)
        first, last = int(frames[0]), int(frames[-1])
        return every_frame.read(item, first, last + 1 - first)[frames - first]

    voiced, problems = np.zeros_like(lengths), {}
    for entry in np.flatnonzero(lengths).tolist():
        place = table.place(rows[entry])
        try:
            decisions = decisions_of(entry)
        except UnusableAudio as error:
            problems[entry] = UnusableAudio(f"{error.source} ({place})", error.reason, error.detail)
            continue
        if len(decisions) != lengths[entry]:
            frames = f"the {lengths[entry]} frames of '{features.keys[entry]}'"
            cause = f"{place} has {len(decisions)} decisions for {frames}."
            raise malformed(path, cause, _VAD_REMEDY)
        voiced[entry] = np.count_nonzero(decisions)
        if voiced[entry] != np.count_nonzero(decisions == 1):
            raise malformed(path, f"{place} holds values other than 0 and 1.", _VAD_REMEDY)
        if not voiced[entry]:
            detail = f"{place} marks no frame as voiced"
            problems[entry] = UnusableAudio(features.keys[entry], "silent", detail)
    share = 100 * voiced.sum() / max(1, lengths.sum())
    log.info("%s selects the voiced frames, %.0f%% of all.", table.path, share)
    return FunctionReader(read, every_frame.origin), voiced, problems
