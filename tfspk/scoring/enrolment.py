"""The clips behind each id of a trial list: itself, or the several that enrol a speaker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.scoring.columns import read_rows, shown
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.ids import find_rows, id_array
from tfspk.scoring.trials import Trials

Enrolment = Mapping[str, Sequence[str]]
Value = TypeVar("Value")


def read_enrolment(path: Path) -> dict[str, list[str]]:
    """Reads lines of `speaker clip clip ...`, Kaldi's spk2utt. A speaker may take several lines."""
    clips: dict[str, dict[str, None]] = {}
    for number, fields in read_rows(path):
        if len(fields) < 2 or "" in fields:
            raise UserError(
                f"{path}, line {number}: found {shown(fields)}. Write 'speaker clip clip ...'."
            )
        clips.setdefault(fields[0], {}).update(dict.fromkeys(fields[1:]))
    if not clips:
        raise UserError(f"{path} enrols nobody. Write lines of 'speaker clip clip ...'.")
    return {speaker: list(names) for speaker, names in clips.items()}


@dataclass(frozen=True, eq=False)
class TrialClips:
    """Every clip that a trial list needs, grouped in the order of the list's ids.

    Attributes:
        ids: `[clips]`.
        counts: `[trial ids]`, how many consecutive clips belong to each.
    """

    ids: NDArray[np.object_]
    counts: NDArray[np.intp]

    @classmethod
    def of(cls, trials: Trials, enrolment: Enrolment | None = None) -> "TrialClips":
        if not enrolment:
            return cls(trials.ids, np.ones(len(trials.ids), dtype=np.intp))
        enrolled, tested = np.unique(trials.enrol), np.unique(trials.test)
        rows = find_rows(trials.ids[enrolled], enrolment, "the trials' first side", "--enrol")
        groups, listed = [[name] for name in trials.ids], list(enrolment.values())
        for position, row in zip(enrolled, rows, strict=True):
            groups[position] = list(listed[row])
        if both := [trials.ids[at] for at in tested if groups[at] != [trials.ids[at]]]:
            raise UserError(
                f"The trials use {some_of(both)} both as an enrolled speaker and as a test clip. "
                "Put speakers first and clips second, under different names."
            )
        clips = id_array(name for group in groups for name in group)
        return cls(clips, np.array([len(group) for group in groups]))

    def rows_in(self, ids: Sequence[str] | NDArray, where: str) -> NDArray[np.intp]:
        """The row in `ids` of each clip. `where` names `ids` if some are missing."""
        return find_rows(self.ids, ids, "the trials", where)

    def vectors(self, embeddings: Embeddings, where: str) -> NDArray[np.float32]:
        """`[trial ids, size]`: raw embeddings averaged, as Kaldi's `ivector-mean` does."""
        vectors = embeddings.vectors[self.rows_in(embeddings.ids, where)]
        if len(vectors) == len(self.counts):
            return vectors
        owners = np.repeat(np.arange(len(self.counts)), self.counts)
        return group_means(vectors, owners)[0].astype(np.float32)

    def totals(self, values: Mapping[str, float], where: str) -> NDArray[np.float64]:
        """`[trial ids]`: the sum of a number, such as seconds, over each one's clips."""
        return np.add.reduceat(self._look_up(values, where).astype(np.float64), self._starts())

    def first_values(self, values: Mapping[str, str], where: str) -> NDArray[np.object_]:
        """`[trial ids]`: what `values` says of each one's first clip."""
        return self._look_up(values, where)[self._starts()]

    def first_ids(self) -> NDArray[np.object_]:
        return self.ids[self._starts()]

    def _starts(self) -> NDArray[np.intp]:
        return np.cumsum(self.counts) - self.counts

    def _look_up(self, values: Mapping[str, Value], where: str) -> NDArray[np.object_]:
        return np.array(list(values.values()), dtype=object)[self.rows_in(list(values), where)]


def group_means(vectors: NDArray, labels: NDArray) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """`[groups, size]` means and `[groups]` counts. Labels use every number from 0 up."""
    from scipy.sparse import csr_array

    counts = np.bincount(labels)
    return csr_array((1 / counts[labels], (labels, np.arange(len(labels))))) @ vectors, counts
