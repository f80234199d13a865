"""The clips and the speaker behind each id of a trial list, and how clips enrol a speaker."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.ids import find_rows, id_array
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)

Enrolment = Mapping[str, Sequence[str]]
Value = TypeVar("Value")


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


def speakers_of(
    ids: NDArray[np.object_], speakers: Mapping[str, str] | None
) -> NDArray[np.object_]:
    """Each clip's speaker: from `speakers`, or else the first folder of its id."""
    if speakers is not None:
        rows = find_rows(ids, speakers, "the embeddings", "--speakers")
        return id_array(speakers.values())[rows]
    folders = _first_folders(ids)
    if folders is None:
        raise UserError(
            f"Ids such as '{next(name for name in ids if not _first_folder(name))}' do not begin "
            "with a speaker's folder. Give --speakers FILE, with lines of 'clip speaker'."
        )
    return folders


def trial_speakers(
    trials: Trials, clips: TrialClips, speakers: Mapping[str, str] | None
) -> NDArray[np.object_]:
    """A speaker's name for each of the ids of labelled trials.

    It comes from `speakers`; else from the ids' first folders, if the labels agree with those;
    else ids linked by target trials are one speaker.
    """
    if speakers is not None:
        names = clips.first_values(speakers, "--speakers")
        if wrong := _contradictions(trials, names):
            log.warning("The labels of %s trials disagree with the clips' speakers.", f"{wrong:,}")
        return names
    folders = _first_folders(clips.first_ids())
    # A few wrong labels must not hide the speakers: they would link several into one below.
    if folders is not None and _contradictions(trials, folders) <= len(trials) // 100:
        return folders

    from scipy.sparse import coo_array, csgraph

    pairs = trials.enrol[trials.is_target], trials.test[trials.is_target]
    links = coo_array((np.ones(len(pairs[0]), dtype=bool), pairs), shape=(len(trials.ids),) * 2)
    components = csgraph.connected_components(links, directed=False)[1]
    return trials.ids[np.unique(components, return_index=True)[1]][components]


def numbered(names: NDArray[np.object_]) -> NDArray[np.int32]:
    """Each name's rank among the distinct names."""
    number_of = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.array([number_of[name] for name in names], dtype=np.int32)


def _contradictions(trials: Trials, names: NDArray[np.object_]) -> int:
    numbers = numbered(names)
    return int(np.sum((numbers[trials.enrol] == numbers[trials.test]) != trials.is_target))


def _first_folders(ids: NDArray[np.object_]) -> NDArray[np.object_] | None:
    folders = id_array(map(_first_folder, ids))
    return folders if all(folders) else None


def _first_folder(name: str) -> str:
    folder, slash, _ = name.replace("\\", "/").partition("/")
    return folder if slash else ""
