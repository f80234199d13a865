"""Score files: lines of `enrol test score`, or a CSV for spreadsheets."""

import csv
import math
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.files import replacing
from tfspk.base.spreadsheets import as_plain_text
from tfspk.scoring.columns import quoted, read_rows, shown
from tfspk.scoring.ids import id_array
from tfspk.scoring.trials import Trials, rows_under_heading

_LINES_IN_A_CHUNK = 65_536


def score_lines(trials: Trials, scores: NDArray) -> Iterator[str]:
    """`enrol test score` for each trial, in order, with quotes around ids that need them."""
    for enrol, test, score in _rows(id_array(map(quoted, trials.ids)), trials, scores):
        yield f"{enrol} {test} {score:.8g}\n"


def write_scores(path: Path, trials: Trials, scores: NDArray) -> None:
    """Writes `score_lines`, or a table with a heading if the name ends in .csv."""
    is_csv = path.suffix.lower() == ".csv"
    encoding = "utf-8-sig" if is_csv else "utf-8"  # Excel needs the mark to read UTF-8.
    with replacing(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        if is_csv:
            rows = _rows(id_array(map(as_plain_text, trials.ids)), trials, scores)
            # Quoted, an id stays one cell where the spreadsheet splits at semicolons too.
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(["enrol", "test", "score"])
            writer.writerows((enrol, test, float(f"{score:.8g}")) for enrol, test, score in rows)
        else:
            file.writelines(score_lines(trials, scores))


def read_scores(path: Path, trials: Trials) -> NDArray[np.float64]:
    """`[trials]` scores from a file that lists at least those trials, in any order."""
    position = {as_plain_text(name): at for at, name in enumerate(trials.ids)}
    position |= {name: at for at, name in enumerate(trials.ids)}
    # The pair -1 matches nothing, and keeps the search below within the array.
    pairs, values = array("q", [-1]), array("d", [0])
    for number, fields in rows_under_heading(read_rows(path), "score"):
        try:
            enrol, test, text = fields
            score = float(text)
        except ValueError:
            score = math.nan
        if not math.isfinite(score):
            raise UserError(
                f"{path}, line {number}: found {shown(fields)}. Write 'enrol test score', "
                "with a decimal point in the score."
            )
        if enrol in position and test in position:
            pairs.append(position[enrol] * len(trials.ids) + position[test])
            values.append(score)
    order = np.argsort(pairs, kind="stable")
    listed, scores = np.array(pairs)[order], np.array(values)[order]
    if (clash := (np.diff(listed) == 0) & (np.diff(scores) != 0)).any():
        pair = " ".join(trials.ids[list(divmod(listed[clash.argmax()], len(trials.ids)))])
        raise UserError(f"{path} gives '{pair}' two different scores. Keep one of them.")
    wanted = trials.enrol.astype(np.int64) * len(trials.ids) + trials.test
    found = np.searchsorted(listed, wanted, side="right") - 1
    if (missing := listed[found] != wanted).any():
        pair = " ".join(trials.ids[list(divmod(wanted[missing.argmax()], len(trials.ids)))])
        raise UserError(
            f"{path} has no score for {missing.sum():,} of the {len(trials):,} trials, such as "
            f"'{pair}'. Score that system on the same trial list."
        )
    return scores[found]


def _rows(names: NDArray, trials: Trials, scores: NDArray) -> Iterator[tuple[str, str, float]]:
    for start in range(0, len(trials), _LINES_IN_A_CHUNK):
        chunk = slice(start, start + _LINES_IN_A_CHUNK)
        enrol, test = names[trials.enrol[chunk]], names[trials.test[chunk]]
        yield from zip(enrol, test, scores[chunk].tolist(), strict=True)
