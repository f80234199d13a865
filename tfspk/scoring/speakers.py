"""The clips and the speaker behind each id of a trial list, and how clips enrol a speaker."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, did_you_mean, some_of
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.ids import find_rows, id_array
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)

Enrolment = Mapping[str, Sequence[str]]
EnrolBy = Literal["embeddings", "scores"]
Averaged = TypeVar("Averaged")

ENROL_BY: tuple[str, ...] = get_args(EnrolBy)

_MANY_WITHIN_SESSIONS = 0.2


@dataclass(frozen=True, eq=False)
class SpeakerRows:
    """Enrolled speakers as the rows to score. A speaker's score is the mean over their rows.

    Attributes:
        vectors: `[rows, size]` raw embeddings.
        counts: `[rows]`, how many clips each is the average of.
        seconds: `[rows]`, those clips' total duration, if known.
        owners: `[rows]`, speaker numbers that use every number from 0 up.
        bearings: `[rows, ...]`, how each was recorded, as a calibration's cohort sees it.
    """

    vectors: NDArray
    counts: NDArray[np.intp]
    seconds: NDArray | None
    owners: NDArray[np.intp]
    bearings: NDArray | None = None

    @classmethod
    def enrol(
        cls,
        vectors: NDArray,
        seconds: NDArray | None,
        owners: NDArray,
        enrol_by: EnrolBy,
        bearings: NDArray | None = None,
    ) -> "SpeakerRows":
        """From a row for each clip.

        By "embeddings", a speaker is the mean of their raw embeddings, as with Kaldi's
        `ivector-mean`. That stretches impostors' scores too, so a threshold that was fitted on
        pairs of clips lets more of them in. By "scores", each clip stays a row, and it holds.
        """
        check_enrol_by(enrol_by)
        if enrol_by == "scores" or np.array_equal(owners, np.arange(len(owners))):
            return cls(vectors, np.ones(len(owners), np.intp), seconds, owners, bearings)
        means, counts = group_means(vectors, owners)
        totals = None if seconds is None else np.bincount(owners, seconds)
        bearings = None if bearings is None else group_means(bearings, owners)[0]
        return cls(means.astype(vectors.dtype), counts, totals, np.arange(len(counts)), bearings)

    def pairs(self, trials: Trials) -> tuple[Trials, NDArray[np.intp]]:
        """The trials between rows, and the number of the trial that each is part of.

        The owners are `trials.ids`, in order, and a test side has one row.
        """
        if len(self.owners) == len(trials.ids):
            return trials, np.arange(len(trials))
        first_rows = np.searchsorted(self.owners, np.arange(len(trials.ids)))
        parts = np.repeat(np.arange(len(trials)), np.bincount(self.owners)[trials.enrol])
        enrol = first_rows[trials.enrol][parts] + np.arange(len(parts))
        enrol -= np.searchsorted(parts, parts)
        sides = (each.astype(np.int32) for each in (enrol, first_rows[trials.test][parts]))
        return Trials(trials.ids[self.owners], next(sides), next(sides)), parts


def check_enrol_by(enrol_by: str) -> None:
    if enrol_by not in ENROL_BY:
        raise UserError(f"`enrol_by` is '{enrol_by}'. {did_you_mean(str(enrol_by), ENROL_BY)}")


def pooled(values: NDArray, groups: NDArray[np.intp]) -> NDArray[np.float64]:
    """`[groups]`, the mean of each one's `[rows]` values. Groups use every number from 0 up."""
    return np.bincount(groups, values) / np.bincount(groups)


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
        rows = find_rows(trials.ids[enrolled], enrolment, "the trials' first side", "`enrol`")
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

    def voices(
        self,
        embeddings: Embeddings,
        seconds: Mapping[str, float] | None,
        enrol_by: EnrolBy,
        where: str,
        bearings: Mapping[str, NDArray] | None = None,
    ) -> SpeakerRows:
        """The rows to score, owned by the list's ids. `where` names `embeddings` in messages."""
        return SpeakerRows.enrol(
            embeddings.vectors[self.rows_in(embeddings.ids, where)],
            None if seconds is None else self._look_up(seconds, "`durations`").astype(np.float64),
            np.repeat(np.arange(len(self.counts)), self.counts),
            enrol_by,
            None
            if bearings is None
            else np.array(list(bearings.values()))[self.rows_in(list(bearings), where)],
        )

    def first_values(self, values: Mapping[str, str], where: str) -> NDArray[np.object_]:
        """`[trial ids]`: what `values` says of each one's first clip."""
        return self._look_up(values, where)[self._starts()]

    def first_ids(self) -> NDArray[np.object_]:
        return self.ids[self._starts()]

    def _starts(self) -> NDArray[np.intp]:
        return np.cumsum(self.counts) - self.counts

    def _look_up(self, values: Mapping[str, Averaged], where: str) -> NDArray[np.object_]:
        return np.array(list(values.values()), dtype=object)[self.rows_in(list(values), where)]


def group_means(vectors: NDArray, labels: NDArray) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """`[groups, size]` means and `[groups]` counts. Labels use every number from 0 up."""
    counts, grouped = np.bincount(labels), vectors[np.argsort(labels, kind="stable")]
    sums = np.add.reduceat(grouped, np.cumsum(counts) - counts, dtype=np.float64)
    return sums / counts[:, None], counts


def speakers_of(
    ids: NDArray[np.object_], speakers: Mapping[str, str] | None
) -> NDArray[np.object_]:
    """Each clip's speaker: from `speakers`, or else the first folder of its id."""
    if speakers is not None:
        rows = find_rows(ids, speakers, "the embeddings", "`speakers`")
        return id_array(speakers.values())[rows]
    folders = _first_folders(ids)
    if folders is None:
        raise UserError(
            f"Ids such as '{next(name for name in ids if not _first_folder(name))}' do not begin "
            "with a speaker's folder. Give `speakers`, a file with lines of 'clip speaker'."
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
        names = clips.first_values(speakers, "`speakers`")
        if wrong := _contradictions(trials, names):
            log.warning("The labels of %s trials disagree with the clips' speakers.", f"{wrong:,}")
        return names
    folders = _first_folders(clips.first_ids())
    # A few wrong labels must not hide the speakers: they would link several into one below.
    if folders is not None and _contradictions(trials, folders) <= len(trials) // 100:
        return folders
    links = np.array([trials.enrol[trials.is_target], trials.test[trials.is_target]])
    return trials.ids[_lowest_linked(links, len(trials.ids))]


def share_within_sessions(
    trials: Trials, clips: TrialClips, sessions: Mapping[str, object] | None
) -> float | None:
    """How many of the target trials compare a session with itself. None if too few are known.

    Without `sessions`, they are read from ids of the form speaker/session/file.
    """
    assert trials.is_target is not None
    if sessions is None:
        sessions = {name: name.rpartition("/")[0] for name in clips.ids if name.count("/") > 1}
    names = np.array([str(sessions.get(name, "")) for name in clips.first_ids()], object)
    enrol, test = (names[side[trials.is_target]] for side in (trials.enrol, trials.test))
    is_known = (enrol != "") & (test != "")
    return float(np.mean(is_known & (enrol == test))) if is_known.mean() > 0.5 else None


def session_warning(share: float | None) -> str | None:
    """For an EER, given `share_within_sessions`."""
    if share is None:
        return (
            "The clips' sessions are unknown. If a speaker's clips were recorded at one sitting, "
            "this EER is too low."
        )
    if share < _MANY_WITHIN_SESSIONS:
        return None
    return (
        f"This EER is too low: {share:.0%} of the same-speaker trials lie within one session, "
        "where the microphone and the room give the speaker away. Measure on speakers who were "
        "recorded on several days."
    )


def numbered(names: NDArray[np.object_]) -> NDArray[np.int32]:
    """Each name's rank among the distinct names."""
    number_of = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.array([number_of[name] for name in names], dtype=np.int32)


def _lowest_linked(links: NDArray, count: int) -> NDArray[np.intp]:
    """`[count]`, the lowest number that a chain of the `[2, links]` pairs leads to from each."""
    lowest = np.arange(count)
    while links.size:
        np.minimum.at(lowest, links.max(axis=0), links.min(axis=0))
        while not np.array_equal(lowest[lowest], lowest):
            lowest = lowest[lowest]
        links = lowest[links]
        links = links[:, links[0] != links[1]]
    return lowest


def _contradictions(trials: Trials, names: NDArray[np.object_]) -> int:
    numbers = numbered(names)
    return int(np.sum((numbers[trials.enrol] == numbers[trials.test]) != trials.is_target))


def _first_folders(ids: NDArray[np.object_]) -> NDArray[np.object_] | None:
    folders = id_array(map(_first_folder, ids))
    return folders if all(folders) else None


def _first_folder(name: str) -> str:
    folder, slash, _ = name.replace("\\", "/").partition("/")
    return folder if slash else ""
