"""Trial lists: which pairs to compare, and whether each is one speaker."""

import itertools
import logging
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.files import replacing
from tfspk.base.tables import Table, quoted
from tfspk.corpus.listings import CHANNEL_NAMES, channel_number
from tfspk.scoring.errors import malformed
from tfspk.scoring.ids import find_rows, id_array

log = logging.getLogger(__name__)

# People, spreadsheets and NumPy write the numbers 0 and 1 with these endings.
_NUMBER_ENDINGS = ("", ".0", ",0", ".00", ",00", "e+00", ".00e+00", f".{'0' * 18}e+00")
_LABELS = {
    **dict.fromkeys(["target", "tgt", "true"], 1),
    **dict.fromkeys(["nontarget", "non-target", "imp", "impostor", "imposter", "false"], 0),
    **{f"{label}{ending}": label for label in (0, 1) for ending in _NUMBER_ENDINGS},
}
# These match column titles as `column_name` gives them. A part is a channel or a stretch of time.
_PART = re.compile(
    r"(?P<whose>(?P<enrol>enroll?(ment)?|model)|test|seg(ment)?)?"
    rf"((?P<channel>{'|'.join(CHANNEL_NAMES)})"
    r"|start|begin|onset|offset|end|stop|(?P<length>duration))"
    r"(time)?(s|secs?|seconds|ms|samples?|frames?)?((?P<first>1|a|enroll?)|2|b|test)?"
)
_HEADINGS = {
    "enrol": re.compile(r"(enroll?(ment)?|model)(id|file|path)?"),
    "test": re.compile(r"(test|segment)(id|file|path)?"),
    "label": re.compile(r"(label|key|(is)?target(type)?)(id|file|path)?"),
    "score": re.compile(r"(score|llr)(id|file|path)?"),
    "clip": re.compile(r"(utt(erance)?|file|path|audio|clip)[12ab](id|file|path)?"),
    "part": _PART,
}
_FORMS = (
    "Write '1 enrol test' (0 for two speakers), 'enrol test target' (or nontarget), or "
    "'enrol test'. Ids with spaces need double quotes, or tabs between the columns."
)


@dataclass(frozen=True, eq=False)
class Trials:
    """Pairs to score. Each id is stored once, so millions of trials stay small."""

    ids: NDArray[np.object_]  # The ids that the trials name, as `str` objects.
    enrol: NDArray[np.int32]  # `[trials]`: the enrolment side, as an index into `ids`.
    test: NDArray[np.int32]  # `[trials]`: the test side, as an index into `ids`.
    is_target: NDArray[np.bool_] | None = None  # `[trials]`, or None if the list has no labels.

    def __len__(self) -> int:
        return len(self.enrol)

    def rows_in(self, ids: Iterable[str], where: str) -> NDArray[np.intp]:
        """The row in `ids` of each of `self.ids`. `where` names `ids` if some are missing."""
        return find_rows(self.ids, ids, "the trials", where)


def read_trials(path: str | Path) -> Trials:
    """Reads VoxCeleb's form (`1 enrol test`), Kaldi's (`enrol test target`) or bare pairs."""
    path = Path(path)
    table, columns = open_pairs(path, "label", _FORMS)
    first_row = next(table.rows(columns), None)
    if first_row is None:
        raise malformed(path, f"{path} holds no trials.", _FORMS)
    if len(columns) not in (2, 3):
        raise table.malformed(*first_row, "found no trial in")
    words, codes, lines = _encoded(table, columns)
    is_target = None
    if len(columns) == 3:
        labels = np.array([_LABELS.get(word.lower(), -1) for word in words], dtype=np.int8)
        column = 2 if table.heading else _label_column(path, words, codes, labels)
        found = labels[codes[:, column]]
        if (found < 0).any():
            row = int(np.argmax(found < 0))
            raise table.malformed(lines[row], list(words[codes[row]]), "found no label in")
        is_target, codes = found == 1, np.delete(codes, column, axis=1)
    del table  # This frees the file's text, which takes most of the memory.
    is_id = np.zeros(len(words), dtype=bool)
    is_id[codes] = True
    position = (np.cumsum(is_id) - 1).astype(np.int32)
    trials = Trials(words[is_id], position[codes[:, 0]], position[codes[:, 1]], is_target)
    if is_target is not None:
        _refuse_contradictions(path, trials, lines)
    return trials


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


def open_pairs(path: Path, third: str, form: str) -> tuple[Table, list[int]]:
    """Opens a table of pairs, and finds its enrolment, test and (if it has one) `third` column.

    `third` is "label" or "score". Without a heading, all the columns are returned in their order.
    """
    table = Table(path, partial(_pairs_heading, third), form)
    if not table.heading:
        return table, list(range(table.width))
    roles = _roles(table.names)
    if "enrol" in roles and "test" in roles:
        columns = [roles.index("enrol"), roles.index("test")]
    else:
        columns = [at for at, role in enumerate(roles) if role == "clip"]
    check_parts(table, *columns)
    if third in roles:
        columns.append(roles.index(third))
    else:
        # A column of another name may hold the labels, which must not be dropped in silence.
        # An untitled first column is only a row index, as pandas writes it.
        line, cells = next(table.rows(), (0, []))
        if any(cells[table.width :]):
            raise table.malformed(line, cells, "found more cells than titles in")
        unknown = [at for at, role in enumerate(roles) if role is None]
        columns += [at for at in unknown if table.names[at] or (at and cells and cells[at])][:1]
    table.position(*[table.names[at] for at in columns[2:]])  # This refuses a repeated title.
    return table, columns


def is_part_column(name: str) -> bool:
    """Whether a column of this name picks a channel or a stretch of time out of a clip."""
    return bool(_PART.fullmatch(name))


def check_parts(table: Table, enrol: int, test: int) -> None:
    """Refuses a table that gives one id two channels or time spans: an id has one embedding."""
    for column, name in enumerate(table.names):
        match = _PART.fullmatch(name)
        if not match:
            continue
        title, ids = table.heading[column], enrol if match["enrol"] or match["first"] else test
        seen: dict[str, tuple[object, int, str]] = {}
        for lines, (clips, cells) in table.columns([ids], [column]):
            # A 'channel' may be a kind of telephone line, and a 'duration' may be that of the pair.
            parts = {cell: channel_number(cell) if match["channel"] else cell for cell in {*cells}}
            for line, clip, cell in zip(lines, clips, cells, strict=True):
                if parts[cell] is None or (match["length"] and not match["whose"]):
                    continue
                part, first_line, first_cell = seen.setdefault(clip, (parts[cell], line, cell))
                if part != parts[cell]:
                    raise malformed(
                        table.path,
                        f"{table.path}, lines {first_line} and {line}: '{clip}' has the {title} "
                        f"'{first_cell}' and '{cell}', but an id stands for one clip.",
                        "Give each part an id of its own, with a manifest that has the columns "
                        "utterance_id, path, and channel or start and end.",
                    )
        advice = "Each id must already stand for that part alone."
        log.warning("%s: the column '%s' is not used. %s", table.path, title, advice)


def _roles(names: list[str]) -> list[str | None]:
    return [
        next((role for role, words in _HEADINGS.items() if words.fullmatch(name)), None)
        for name in names
    ]


def _pairs_heading(third: str, names: list[str]) -> int:
    """How many titles a line has that a table of pairs needs, or 0 if it is not a heading."""
    roles = _roles(names)
    # 'utt1 utt2 target' is a trial; 'label utt1 utt2' is not.
    has_third = third in roles and names[roles.index(third)] not in _LABELS
    if "enrol" in roles and "test" in roles:
        return 2 + has_third
    return 3 if roles.count("clip") == 2 and has_third else 0


def _encoded(
    table: Table, columns: list[int]
) -> tuple[NDArray[np.object_], NDArray[np.int32], NDArray[np.int32]]:
    """The distinct words, `[trials, columns]` indices into them, and each trial's line number."""
    code_of: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    codes, lines = array("i"), array("i")
    for numbers, block in table.columns(columns):
        words = [""] * (len(numbers) * len(block))
        for at, column in enumerate(block):
            words[at :: len(block)] = column
        codes.extend(map(code_of.__getitem__, words))
        lines.extend(numbers)
    return id_array(code_of), np.asarray(codes).reshape(-1, len(columns)), np.asarray(lines)


def _refuse_contradictions(path: Path, trials: Trials, lines: NDArray[np.int32]) -> None:
    assert trials.is_target is not None
    pairs = np.minimum(trials.enrol, trials.test).astype(np.int64)
    pairs *= len(trials.ids)
    pairs += np.maximum(trials.enrol, trials.test)
    # With the label as the lowest bit, a contradiction sorts to two neighbours that differ in it.
    labelled = 2 * pairs + trials.is_target
    labelled.sort()
    clashes = (labelled[:-1] ^ labelled[1:]) == 1
    if clashes.any():
        same = pairs == labelled[clashes.argmax()] // 2
        target, impostor = (same & trials.is_target).argmax(), (same & ~trials.is_target).argmax()
        place = "{}, lines {} and {}".format(path, *sorted(lines[[target, impostor]]))
        pair = f"{trials.ids[trials.enrol[target]]} {trials.ids[trials.test[target]]}"
        cause = f"{place}: '{pair}' has two labels, target and nontarget."
        raise malformed(path, cause, "Remove the wrong one.")


def _label_column(path: Path, words: NDArray, codes: NDArray, labels: NDArray) -> int:
    """Whether a list without a heading has its labels in column 0 or column 2."""
    first, last = (np.count_nonzero(labels[codes[:, column]] >= 0) for column in (0, 2))
    if first != last or first < len(codes):
        return 0 if first >= last else 2
    if words[codes[0, 2]][0].isdigit():
        cause = f"{path}: the first and the last column could both be the labels."
        raise malformed(path, cause, "Write 'enrol test target' or 'enrol test nontarget'.")
    return 2
