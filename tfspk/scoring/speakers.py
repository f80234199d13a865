"""Finds the clips and the speaker that each id of a trial list stands for, and averages clips."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, did_you_mean, some_of
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.errors import invalid_argument
from tfspk.scoring.ids import find_rows, id_array, look_up
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)

Enrolment = Mapping[str, Sequence[str]]
EnrolBy = Literal["embeddings", "scores"]
ENROL_BY: tuple[str, ...] = get_args(EnrolBy)

_MANY_WITHIN_SESSIONS = 0.2  # From this share of the target trials on, the EER gets a warning.


@dataclass(frozen=True, eq=False)
class SpeakerRows:
    """The embeddings to score for some speakers. A speaker's score is the mean over their rows."""

    vectors: NDArray  # [rows, size] raw embeddings.
    counts: NDArray[np.intp]  # How many clips each row is the average of.
    seconds: NDArray | None  # The total duration of each row's clips, if it is known.
    owners: NDArray[np.intp]  # Each row's speaker. Every number from 0 up is used.

    @classmethod
    def enrol(
        cls, vectors: NDArray, seconds: NDArray | None, owners: NDArray, enrol_by: EnrolBy
    ) -> "SpeakerRows":
        """Enrols speakers, from arguments that have a row for each clip.

        By "embeddings", a speaker is the mean of their raw embeddings, as with Kaldi's
        `ivector-mean`. That spreads out impostors' scores as well as raising the speaker's own, so
        a threshold that was fitted on pairs of clips accepts more impostors. By "scores", each clip
        stays a row of its own.
        """
        check_enrol_by(enrol_by)
        if enrol_by == "scores" or np.array_equal(owners, np.arange(len(owners))):
            return cls(vectors, np.ones(len(owners), np.intp), seconds, owners)
        means, counts = group_means(vectors, owners)
        totals = None if seconds is None else np.bincount(owners, seconds)
        return cls(means.astype(vectors.dtype), counts, totals, np.arange(len(counts)))

    def pairs(self, trials: Trials) -> tuple[Trials, NDArray[np.intp]]:
        """Expands the trials into pairs of rows, and gives the trial that each pair belongs to.

        The speakers are `trials.ids`, in order, and a test side has one row.
        """
        if len(self.owners) == len(trials.ids):
            return trials, np.arange(len(trials))
        first_row = np.searchsorted(self.owners, np.arange(len(trials.ids))).astype(np.int32)
        trial = np.repeat(np.arange(len(trials)), np.bincount(self.owners)[trials.enrol])
        rank_in_trial = (np.arange(len(trial)) - np.searchsorted(trial, trial)).astype(np.int32)
        enrol, test = first_row[trials.enrol][trial] + rank_in_trial, first_row[trials.test][trial]
        return Trials(trials.ids[self.owners], enrol, test), trial


def check_enrol_by(enrol_by: str) -> None:
    if enrol_by not in ENROL_BY:
        remedy = did_you_mean(str(enrol_by), ENROL_BY)
        raise invalid_argument(f"`enrol_by` is '{enrol_by}'.", remedy)


def pooled(values: NDArray, groups: NDArray[np.intp]) -> NDArray[np.float64]:
    """The mean of the values in each group. `groups` uses every number from 0 up."""
    return np.bincount(groups, values) / np.bincount(groups)


@dataclass(frozen=True, eq=False)
class TrialClips:
    """Every clip that a trial list needs, grouped in the order of the list's ids."""

    ids: NDArray[np.object_]
    counts: NDArray[np.intp]  # How many consecutive clips belong to each id of the list.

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
                f"The trials use {some_of(both)} both as an enrolled speaker and as a test clip.",
                "Put speakers first and clips second, under different names.",
            )
        clips = id_array(name for group in groups for name in group)
        return cls(clips, np.array([len(group) for group in groups]))

    @property
    def firsts(self) -> NDArray[np.intp]:
        """For each id of the list, where its first clip is in `ids`."""
        return np.cumsum(self.counts) - self.counts

    def rows_in(self, ids: Sequence[str] | NDArray, where: str) -> NDArray[np.intp]:
        """The row in `ids` of each clip. `where` names `ids` if some are missing."""
        return find_rows(self.ids, ids, "the trials", where)

    def speaker_rows(
        self,
        embeddings: Embeddings,
        seconds: Mapping[str, float] | None,
        enrol_by: EnrolBy,
        where: str,
    ) -> SpeakerRows:
        """The rows to score for the list's ids. `where` names `embeddings` in messages."""
        vectors = embeddings.vectors[self.rows_in(embeddings.ids, where)]
        durations = None
        if seconds is not None:
            durations = look_up(self.ids, seconds, "the trials", "`durations`").astype(np.float64)
        owners = np.repeat(np.arange(len(self.counts)), self.counts)
        return SpeakerRows.enrol(vectors, durations, owners, enrol_by)


def group_means(vectors: NDArray, labels: NDArray) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """`[groups, size]` means and `[groups]` counts. Labels use every number from 0 up."""
    counts, grouped = np.bincount(labels), vectors[np.argsort(labels, kind="stable")]
    sums = np.add.reduceat(grouped, np.cumsum(counts) - counts, dtype=np.float64)
    return sums / counts[:, None], counts


def speakers_of(ids: NDArray, speakers: Mapping[str, str] | None) -> NDArray[np.object_]:
    """Each clip's speaker: from `speakers`, or else the first folder of its id."""
    if speakers is not None:
        return id_array(look_up(ids, speakers, "the embeddings", "`speakers`"))
    folders = id_array(map(_first_folder, ids))
    if not all(folders):
        cause = f"Ids such as '{ids[folders == ''][0]}' do not begin with a speaker's folder."
        raise UserError(cause, "Give `speakers`, a file with lines of 'clip speaker'.")
    return folders


def trial_speakers(
    trials: Trials, clips: TrialClips, speakers: Mapping[str, str] | None
) -> NDArray[np.object_]:
    """A speaker's name for each of the ids of labelled trials.

    It comes from `speakers`; else from the ids' first folders, if the labels agree with those;
    else ids linked by target trials are one speaker.
    """
    if speakers is not None:
        names = look_up(clips.ids, speakers, "the trials", "`speakers`")[clips.firsts]
        if wrong := _contradictions(trials, names):
            log.warning("The labels of %s trials disagree with the clips' speakers.", f"{wrong:,}")
        return names
    folders = id_array(map(_first_folder, clips.ids[clips.firsts]))
    # Trust the folders even if 1% of the labels disagree. In the fallback below, each wrong target
    # label would merge two speakers.
    if all(folders) and _contradictions(trials, folders) <= len(trials) // 100:
        return folders
    links = np.array([trials.enrol[trials.is_target], trials.test[trials.is_target]])
    return trials.ids[_connected_components(links, len(trials.ids))]


def share_within_sessions(
    trials: Trials, clips: TrialClips, sessions: Mapping[str, object] | None
) -> float | None:
    """The share of target trials whose two clips are of one session. None if too few are known.

    Without `sessions`, they are read from ids of the form speaker/session/file.
    """
    assert trials.is_target is not None
    if sessions is None:
        sessions = {name: name.rpartition("/")[0] for name in clips.ids if name.count("/") > 1}
    names = id_array(str(sessions.get(name, "")) for name in clips.ids[clips.firsts])
    enrol, test = names[trials.enrol[trials.is_target]], names[trials.test[trials.is_target]]
    is_known = (enrol != "") & (test != "")
    return float(np.mean(is_known & (enrol == test))) if is_known.mean() > 0.5 else None


def session_warning(share: float | None) -> str | None:
    """The warning that an EER needs, if any, given its trials' `share_within_sessions`."""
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


def _connected_components(links: NDArray, count: int) -> NDArray[np.intp]:
    """For each of `count` nodes, the lowest node that the edges `[2, links]` connect it to."""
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


def _first_folder(name: str) -> str:
    folder, slash, _ = name.replace("\\", "/").partition("/")
    return folder if slash else ""
