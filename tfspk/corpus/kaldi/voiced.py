"""Keeping only the frames that vad.scp marks as voiced."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.corpus.kaldi.files import Archive
from tfspk.corpus.kaldi.matrices import read_layout, read_rows
from tfspk.corpus.kaldi.script import FORM, Script, parse_script
from tfspk.corpus.kaldi.tables import Table, read_table
from tfspk.corpus.locations import Location
from tfspk.corpus.options import Options
from tfspk.corpus.rejects import BadUtterance
from tfspk.corpus.table import Origin, Reader

log = logging.getLogger(__name__)

_REMEDY = "Compute the VAD again for these features, or remove vad.scp to use every frame."


@dataclass(frozen=True)
class _VoicedReader:
    """Reads the decisions again for each crop; keeping them would grow with the corpus."""

    every_frame: Reader
    script: Script
    open_archive: Callable[[Location], Archive]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        frames = np.flatnonzero(self.decisions(item))[start : start + count]
        if not len(frames):
            return self.every_frame.read(item, 0, 0)
        first, last = int(frames[0]), int(frames[-1])
        return self.every_frame.read(item, first, last + 1 - first)[frames - first]

    def origin(self, item: int) -> Origin:
        return self.every_frame.origin(item)  # type: ignore[attr-defined]

    def decisions(self, item: int) -> NDArray[np.floating]:
        """`[frames]`: 1 where voiced, else 0."""
        archive = self.open_archive(self.script.location(item))
        layout = read_layout(archive, int(self.script.offsets[item]))
        values = read_rows(archive, layout, 0, layout.rows).ravel()
        return values[self.script.ranges[item][0]] if item in self.script.ranges else values


def select_voiced(
    features: Table,
    every_frame: Reader,
    lengths: NDArray[np.int64],
    open_archive: Callable[[Location], Archive],
    options: Options,
) -> tuple[Reader, NDArray[np.int64], dict[int, BadUtterance]]:
    """A reader of voiced frames, each entry's count of them, and the entries left with none."""
    table = read_table(features.path.with_name("vad.scp"), FORM)
    rows = table.rows_of(features.keys)
    if -1 in rows:
        entry = rows.index(-1)
        raise UserError(
            f"{features.place(entry)}: '{features.keys[entry]}' is not in {table.path}. {_REMEDY}"
        )
    script = parse_script(table, rows, options.allow_commands)
    reader = _VoicedReader(every_frame, script, open_archive)
    voiced, problems = np.zeros_like(lengths), {}
    for entry in np.flatnonzero(lengths).tolist():
        place = table.place(rows[entry])
        try:
            decisions = reader.decisions(entry)
        except BadUtterance as error:
            problems[entry] = BadUtterance(f"{error.source} ({place})", error.reason, error.detail)
            continue
        if len(decisions) != lengths[entry]:
            raise UserError(
                f"{place} has {len(decisions)} decisions for the {lengths[entry]} frames of "
                f"'{features.keys[entry]}'. {_REMEDY}"
            )
        voiced[entry] = np.count_nonzero(decisions)
        if voiced[entry] != np.count_nonzero(decisions == 1):
            raise UserError(f"{place} holds values other than 0 and 1. {_REMEDY}")
        if not voiced[entry]:
            detail = f"{place} marks no frame as voiced"
            problems[entry] = BadUtterance(features.keys[entry], "silent", detail)
    share = 100 * voiced.sum() / max(1, lengths.sum())
    log.info("%s selects the voiced frames, %.0f%% of all.", table.path, share)
    return reader, voiced, problems
