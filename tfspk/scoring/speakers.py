"""Who speaks in each clip, where nobody has said."""

import logging
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.enrolment import TrialClips
from tfspk.scoring.ids import find_rows, id_array
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)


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
