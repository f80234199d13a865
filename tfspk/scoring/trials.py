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

from tfspk.base.errors import UserError
from tfspk.base.files import replacing
from tfspk.base.tables import Table, quoted
from tfspk.corpus.listings import CHANNEL_NAMES, channel_number
from tfspk.scoring.ids import find_rows, id_array

log = logging.getLogger(__name__)

_LABELS = {
    **dict.fromkeys(["target", "tgt", "true"], 1),
    **dict.fromkeys(["nontarget", "non-target", "imp", "impostor", "imposter", "false"], 0),
    # As people, spreadsheets and NumPy write numbers.
    **{
        f"{label}{tail}": label
        for label in (0, 1)
        for tail in ("", ".0", ",0", ".00", ",00", "e+00", ".00e+00", f".{'0' * 18}e+00")
    },
}
# These match titles as `column_name` gives them.
_PART = re.compile(
    r"(?P<whose>(?P<enrol>enroll?(ment)?|model)|test|seg(ment)?)?"
    rf"((?P<channel>{'|'.join(CHANNEL_NAMES)})"
    r"|start|begin|onset|offset|end|stop|(?P<length>duration))"
    r"(time)?(s|secs?|seconds|ms|samples?|frames?)?((?P<first>1|a|enroll?)|2|b|test)?"
)
_HEADINGS = {
    role: re.compile(rf"({words})(id|file|path)?")
    for role, words in {
        "enrol": r"enroll?(ment)?|model",
        "test": r"test|segment",
        "label": r"label|key|(is)?target(type)?",
        "score": r"score|llr",
        "clip": r"(utt(erance)?|file|path|audio|clip)[12ab]",
    }.items()
} | {"part": _PART}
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
    table, columns = open_pairs(path, "label", _FORMS)
    if (first := next(table.rows(columns), None)) is None:
        raise UserError(f"{path} holds no trials. {_FORMS}")
    if len(columns) not in (2, 3):
        raise table.malformed(*first, "found no trial in")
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
    del table  # With the text, which is the larger part.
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
    """A table of pairs, and its columns: enrolment, test, and any "label" or "score" (`third`).

    Without a heading, these are all its columns in their order.
    """
    table = Table(path, partial(_count_known, third), form)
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
        line, first = next(table.rows(), (0, []))
        if any(first[table.width :]):
            raise table.malformed(line, first, "found more cells than titles in")
        unknown = [at for at, role in enumerate(roles) if role is None]
        columns += [at for at in unknown if table.names[at] or (at and first and first[at])][:1]
    table.position(*[table.names[at] for at in columns[2:]])  # Refuses two of one name.
    return table, columns


def is_part_column(name: str) -> bool:
    """Whether a column of this name picks a channel or a stretch of time out of a clip."""
    return bool(_PART.fullmatch(name))


def check_parts(table: Table, enrol: int, test: int) -> None:
    """An id stands for one embedding, so columns such as `side` must give it only one part."""
    for at, name in enumerate(table.names):
        if not (found := _PART.fullmatch(name)):
            continue
        ids = enrol if found["enrol"] or found["first"] else test
        first: dict[str, tuple[object, int, str]] = {}
        for lines, (clips, words) in table.columns([ids], [at]):
            # A 'channel' may be a kind of line, and a 'duration' may be that of the pair.
            parts = {word: channel_number(word) if found["channel"] else word for word in {*words}}
            for line, clip, word in zip(lines, clips, words, strict=True):
                if parts[word] is None or (found["length"] and not found["whose"]):
                    continue
                part, other, its = first.setdefault(clip, (parts[word], line, word))
                if part != parts[word]:
                    raise UserError(
                        f"{table.path}, lines {other} and {line}: '{clip}' has the "
                        f"{table.heading[at]} '{its}' and '{word}', but an id stands for one clip. "
                        "Give each part an id of its own, with a manifest that has the columns "
                        "utterance_id, path, and channel or start and end."
                    )
        log.warning(
            "%s: the column '%s' is not used. Each id must already stand for that part alone.",
            *(table.path, table.heading[at]),
        )


def _roles(names: list[str]) -> list[str | None]:
    return [
        next((role for role, words in _HEADINGS.items() if words.fullmatch(name)), None)
        for name in names
    ]


def _count_known(third: str, names: list[str]) -> int:
    roles = _roles(names)
    # 'utt1 utt2 target' is a trial; 'label utt1 utt2' is not.
    has_third = third in roles and names[roles.index(third)] not in _LABELS
    if "enrol" in roles and "test" in roles:
        return 2 + has_third
    return 3 if roles.count("clip") == 2 and has_third else 0


def _encoded(
    table: Table, columns: list[int]
) -> tuple[NDArray[np.object_], NDArray[np.int32], NDArray[np.int32]]:
    """The distinct words as they appear, `[trials, columns]` indices into them, and the lines."""
    code_of: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    codes, lines = array("i"), array("i")
    for numbers, found in table.columns(columns):
        words = [""] * (len(numbers) * len(found))
        for at, column in enumerate(found):
            words[at :: len(found)] = column
        codes.extend(map(code_of.__getitem__, words))
        lines.extend(numbers)
    return id_array(code_of), np.asarray(codes).reshape(-1, len(columns)), np.asarray(lines)


def _refuse_contradictions(path: Path, trials: Trials, lines: NDArray[np.int32]) -> None:
    assert trials.is_target is not None
    pairs = np.minimum(trials.enrol, trials.test).astype(np.int64)
    pairs *= len(trials.ids)
    pairs += np.maximum(trials.enrol, trials.test)
    labelled = 2 * pairs + trials.is_target
    labelled.sort()
    if (clash := labelled[:-1] ^ labelled[1:] == 1).any():
        same = pairs == labelled[clash.argmax()] // 2
        target, impostor = (same & trials.is_target).argmax(), (same & ~trials.is_target).argmax()
        raise UserError(
            f"{path}, lines {min(lines[[target, impostor]])} and {max(lines[[target, impostor]])}: "
            f"'{trials.ids[trials.enrol[target]]} {trials.ids[trials.test[target]]}' has two "
            "labels, target and nontarget. Remove the wrong one."
        )


def _label_column(
    path: Path, words: NDArray[np.object_], codes: NDArray[np.int32], labels: NDArray[np.int8]
) -> int:
    first, last = (np.count_nonzero(labels[codes[:, column]] >= 0) for column in (0, 2))
    if first != last or first < len(codes):
        return 0 if first >= last else 2
    if words[codes[0, 2]][0].isdigit():
        raise UserError(
            f"{path}: the first and the last column could both be the labels. "
            "Write 'enrol test target' or 'enrol test nontarget'."
        )
    return 2
