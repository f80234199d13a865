"""Score files: lines of `enrol test score`, or a CSV for spreadsheets."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.files import replacing
from tfspk.base.spreadsheets import as_plain_text
from tfspk.base.tables import Table, quoted
from tfspk.scoring.errors import malformed
from tfspk.scoring.ids import id_array, respelled
from tfspk.scoring.trials import Trials, open_pairs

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
    position = {respelled(name): at for at, name in enumerate(trials.ids)}
    position |= {name.strip(): at for at, name in enumerate(trials.ids)}  # A CSV strips its cells.
    position |= {name: at for at, name in enumerate(trials.ids)}
    table, columns = open_pairs(path, "score", "Write 'enrol test score'.")
    # Each block of lines gives its pairs as numbers, its scores and its line numbers. The first
    # holds only the pair -1, which matches nothing and keeps the search below within the array.
    blocks = [(np.array([-1]), np.zeros(1), np.zeros(1, np.int64))]
    if len(columns) != 3 and (first_row := next(table.rows(), None)):
        raise table.malformed(*first_row)
    for lines, (cells, *sides) in table.columns(columns[2:], columns[:2]):
        for name in {*sides[0], *sides[1]}.difference(position):
            position[name] = position.get(respelled(name), -1)
        enrol, test = (np.array([position[name] for name in side], int) for side in sides)
        pairs, known = enrol * len(trials.ids) + test, (enrol >= 0) & (test >= 0)
        values = _parse_scores(table, lines, cells)
        blocks.append((pairs[known], values[known], np.array(lines, np.int64)[known]))
    listed, scores, line_numbers = map(np.concatenate, zip(*blocks, strict=True))
    order = np.argsort(listed, kind="stable")
    listed, scores = listed[order], scores[order]
    clashes = np.flatnonzero((np.diff(listed) == 0) & (np.diff(scores) != 0))
    if clashes.size:
        first, second = line_numbers[order[clashes[0] : clashes[0] + 2]]
        pair = " ".join(trials.ids[list(divmod(listed[clashes[0]], len(trials.ids)))])
        cause = f"{path}, lines {first} and {second}: '{pair}' has two different scores."
        raise malformed(path, cause, "Keep one of them.")
    wanted = trials.enrol.astype(np.int64) * len(trials.ids) + trials.test
    rows = np.searchsorted(listed, wanted, side="right") - 1
    missing = np.flatnonzero(listed[rows] != wanted)
    if missing.size:
        pair = " ".join(trials.ids[[trials.enrol[missing[0]], trials.test[missing[0]]]])
        count = f"{missing.size:,} of the {len(trials):,} trials"
        cause = f"{path} has no score for {count}, such as '{pair}'."
        raise malformed(path, cause, "Score that system on the same trial list.")
    return scores[rows]


def _parse_scores(table: Table, lines: Sequence[int], cells: list[str]) -> NDArray[np.float64]:
    with suppress(ValueError):  # Most files hold plain numbers, which are much quicker to read.
        values = np.array(list(map(float, cells)))
        if np.isfinite(values).all():
            return values
    values = np.zeros(len(cells))
    for row, (line, cell) in enumerate(zip(lines, cells, strict=True)):
        try:
            values[row] = table.number(cell)
            if not np.isfinite(values[row]):
                raise ValueError("Score it again")
        except ValueError as error:
            cause = f"{table.place(line)}: the score is {cell!r}."
            raise malformed(table.path, cause, f"{error}.") from error
    return values


def _rows(names: NDArray, trials: Trials, scores: NDArray) -> Iterator[tuple[str, str, float]]:
    for start in range(0, len(trials), _LINES_IN_A_CHUNK):
        chunk = slice(start, start + _LINES_IN_A_CHUNK)
        enrol, test = names[trials.enrol[chunk]], names[trials.test[chunk]]
        yield from zip(enrol, test, scores[chunk].tolist(), strict=True)
