"""Trial lists: which pairs to compare, and whether each is one speaker."""

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.files import replacing
from tfspk.scoring.columns import quoted, read_rows, shown
from tfspk.scoring.ids import find_rows, id_array

_LABELS = {
    **dict.fromkeys(["1", "1.0", "target", "tgt", "true"], 1),
    **dict.fromkeys(["0", "0.0", "nontarget", "non-target", "imp", "impostor", "false"], 0),
}
_HEADING = re.compile(
    r"(label|(is.?)?target(.?type)?|key|score|enroll?(ment)?|test|model|segment|utt(erance)?"
    r"|file|path|audio)[ _-]?(id|file|path|[12ab])?",
    re.IGNORECASE,
)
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


def is_heading(fields: list[str]) -> bool:
    """Whether a first row names the columns of a trial or score list."""
    headings = [field for field in fields if _HEADING.fullmatch(field)]
    # 'utt1 utt2' and 'enrol1 test1 target' are likely trials; 'label utt1 utt2' is not.
    numbered = any(field[-1].isdigit() for field in headings)
    named = any(field.lower() in ("label", "score") for field in headings)
    return len(headings) == len(fields) and (named or not numbered)


def _read_table(path: Path) -> tuple[NDArray[np.object_], NDArray[np.int32], "array[int]"]:
    """The distinct words, `[trials, columns]` indices into them, and each trial's line."""
    rows = read_rows(path)
    first = next(rows, None)
    if first is not None and is_heading(first[1]):
        first = next(rows, None)
    if first is None:
        raise UserError(f"{path} holds no trials. {_FORMS}")
    width = len(first[1])
    if width not in (2, 3):
        raise UserError(f"{path}, line {first[0]}: {shown(first[1])} is not a trial. {_FORMS}")
    code_of: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    codes, lines, encode = array("i"), array("i"), code_of.__getitem__
    for number, fields in itertools.chain([first], rows):
        if len(fields) != width or "" in fields:
            raise UserError(
                f"{path}, line {number}: expected {width} filled columns as on line {first[0]}, "
                f"found {shown(fields)}. {_FORMS}"
            )
        codes.extend(map(encode, fields))
        lines.append(number)
    return id_array(code_of), np.frombuffer(codes, dtype=np.int32).reshape(-1, width), lines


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
