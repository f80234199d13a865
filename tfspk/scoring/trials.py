"""Trial lists: which pairs to compare, and whether each is one speaker."""

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.files import replacing
from tfspk.base.text import read_text
from tfspk.scoring.columns import blocks_of, is_plain, quoted, rows_of, shown
from tfspk.scoring.ids import find_rows, id_array

_LABELS = {
    **dict.fromkeys(["1", "1.0", "target", "tgt", "true"], 1),
    **dict.fromkeys(["0", "0.0", "nontarget", "non-target", "imp", "impostor", "false"], 0),
}
_HEADINGS = {
    role: re.compile(rf"({words})([ _-]?(id|file|path))?", re.IGNORECASE)
    for role, words in {
        "enrol": r"enroll?(ment)?|model",
        "test": r"test|segment",
        "label": r"label|key|(is[ _-]?)?target([ _-]?type)?",
        "score": r"score|llr",
        "clip": r"(utt(erance)?|file|path|audio|clip)[ _-]?[12ab]",
    }.items()
}
_FORMS = (
    "Write '1 enrol test' (0 for two speakers), 'enrol test target' (or nontarget), or "
    "'enrol test'. Ids with spaces need double quotes, or tabs between the columns."
)


@dataclass(frozen=True, eq=False)
class Trials:
    """Pairs to score. Each id is stored once, so millions of trials stay small.

    Attributes:
        ids: The ids that the trials name, as `str` objects.
        enrol: `[trials]`, the enrolment side as an index into `ids`.
        test: `[trials]`, the test side as an index into `ids`.
        is_target: `[trials]`, whether both sides are one speaker; None if the list does not say.
    """

    ids: NDArray[np.object_]
    enrol: NDArray[np.int32]
    test: NDArray[np.int32]
    is_target: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.enrol)

    def rows_in(self, ids: Iterable[str], where: str) -> NDArray[np.intp]:
        """The row in `ids` of each of `self.ids`. `where` names `ids` if some are missing."""
        return find_rows(self.ids, ids, "the trials", where)


def read_trials(path: str | Path) -> Trials:
    """Reads VoxCeleb's form (`1 enrol test`), Kaldi's (`enrol test target`) or bare pairs."""
    path = Path(path)
    words, table, lines = _read_table(path)
    is_target = None
    if table.shape[1] == 3:
        labels = np.array([_LABELS.get(word.lower(), -1) for word in words], dtype=np.int8)
        column = _label_column(path, words, table, labels)
        found = labels[table[:, column]]
        if (found < 0).any():
            row = int(np.argmax(found < 0))
            raise UserError(
                f"{path}, line {lines[row]}: found no label in "
                f"{shown(list(words[table[row]]))}. {_FORMS}"
            )
        is_target, table = found == 1, np.delete(table, column, axis=1)
    is_id = np.zeros(len(words), dtype=bool)
    is_id[table] = True
    position = (np.cumsum(is_id) - 1).astype(np.int32)
    return Trials(words[is_id], position[table[:, 0]], position[table[:, 1]], is_target)


def write_trials(path: str | Path, trials: Trials) -> None:
    """Writes VoxCeleb's form, with quotes around the ids that need them."""
    names = id_array(map(quoted, trials.ids))
    columns = [names[trials.enrol], names[trials.test]]
    if trials.is_target is not None:
        # Ids such as '0' and '1' could be taken for labels, which Kaldi's words settle.
        if any(name.lower() in _LABELS for name in trials.ids):
            columns.append(id_array(["nontarget", "target"])[trials.is_target.astype(np.intp)])
        else:
            columns.insert(0, id_array("01")[trials.is_target.astype(np.intp)])
    with replacing(Path(path)) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.writelines(" ".join(fields) + "\n" for fields in zip(*columns, strict=True))


def named_columns(heading: list[str], third: str) -> list[int] | None:
    """Where a heading puts the enrolment, the test and any "label" or "score" (`third`).

    None if the row is not a heading.
    """
    roles = [
        next((role for role, words in _HEADINGS.items() if words.fullmatch(name)), None)
        for name in heading
    ]
    last = [roles.index(third)] if third in roles else []
    if "enrol" in roles and "test" in roles:
        # An unknown column may hold the labels, which must not be dropped in silence.
        unknown = [roles.index(None)] if None in roles else []
        return [roles.index("enrol"), roles.index("test"), *(last or unknown)]
    # 'utt1 utt2 target' is a trial; 'label utt1 utt2' is not.
    if roles.count("clip") == 2 and last and heading[last[0]].lower() not in _LABELS:
        return [*(column for column, role in enumerate(roles) if role == "clip"), *last]
    return None


def rows_under_heading(
    rows: Iterator[tuple[int, list[str]]], third: str
) -> Iterator[tuple[int, list[str]]]:
    """The rows; if the first is a heading, the others cut down to its `named_columns`."""
    first = list(itertools.islice(rows, 1))
    columns = named_columns(first[0][1], third) if first else None
    if columns is None:
        return itertools.chain(first, rows)
    return (
        (number, [fields[column] if column < len(fields) else "" for column in columns])
        for number, fields in rows
    )


def _read_table(path: Path) -> tuple[NDArray[np.object_], NDArray[np.int32], Sequence[int]]:
    """The distinct words, `[trials, columns]` indices into them, and each trial's line."""
    text = read_text(path)
    rows = rows_under_heading(rows_of(text, path), "label")
    first = next(rows, None)
    if first is None:
        raise UserError(f"{path} holds no trials. {_FORMS}")
    width = len(first[1])
    if width not in (2, 3):
        raise UserError(f"{path}, line {first[0]}: {shown(first[1])} is not a trial. {_FORMS}")
    if first[0] == 1 and is_plain(text) and (plain := _plain_table(text, width)):
        return *plain, range(1, len(plain[1]) + 1)
    encoder, lines = _Encoder(), array("i")
    for number, fields in itertools.chain([first], rows):
        if len(fields) != width or "" in fields:
            raise UserError(
                f"{path}, line {number}: expected {width} filled columns, found {shown(fields)}. "
                + _FORMS
            )
        encoder.add(fields)
        lines.append(number)
    return *encoder.table(width), lines


def _plain_table(text: str, width: int) -> tuple[NDArray[np.object_], NDArray[np.int32]] | None:
    """The quick way for lists of millions, with no Python run a line. None if a line is odd."""
    encoder = _Encoder()
    for block in blocks_of(text):
        words, breaks = block.replace("\n", " \0 ").split(), block.count("\n")
        ends = slice(width, None, width + 1)
        if len(words) != breaks * (width + 1) + width or words[ends].count("\0") != breaks:
            return None
        del words[ends]
        encoder.add(words)
    return encoder.table(width)


class _Encoder:
    """Numbers words in the order they first appear."""

    def __init__(self) -> None:
        self._code_of: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._codes = array("i")

    def add(self, words: list[str]) -> None:
        self._codes.extend(map(self._code_of.__getitem__, words))

    def table(self, width: int) -> tuple[NDArray[np.object_], NDArray[np.int32]]:
        return id_array(self._code_of), np.frombuffer(self._codes, np.int32).reshape(-1, width)


def _label_column(
    path: Path, words: NDArray[np.object_], table: NDArray[np.int32], labels: NDArray[np.int8]
) -> int:
    first, last = (np.count_nonzero(labels[table[:, column]] >= 0) for column in (0, 2))
    if first != last or first < len(table):
        return 0 if first >= last else 2
    if words[table[0, 2]][0].isdigit():
        raise UserError(
            f"{path}: the first and the last column could both be the labels. "
            "Write 'enrol test target' or 'enrol test nontarget'."
        )
    return 2
