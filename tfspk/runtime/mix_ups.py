"""Warns of enrolled clips that sound like somebody else than their speaker."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import some_of
from tfspk.runtime.gallery_file import EnrolledClip
from tfspk.runtime.verdicts import Roll
from tfspk.scoring.backend import unit_length
from tfspk.scoring.calibration import Calibration

log = logging.getLogger(__name__)

_MOST_CHECKED = 2000  # Clips of one enrolment, since each meets the whole gallery.
_SAME_CLIP = 0.9999


def warn_of_mix_ups(
    clips: Sequence[EnrolledClip], roll: Roll, calibration: Calibration | None
) -> None:
    """Compares each of `clips`, which are in `roll`, with its nearest under its name and another.

    Without a calibration, the measure is how alike the speaker's own clips are.
    """
    clips = clips[:: -(-len(clips) // _MOST_CHECKED)]
    number_of = {name: number for number, name in enumerate(roll.names)}
    owners = np.array([number_of.get(each.speaker, -1) for each in clips])
    vectors = np.array([each.voiceprint.vector for each in clips])
    rows, cosines = _nearest(vectors, owners, roll)
    if calibration is None:
        usual = np.array([np.median(cosines[0, owners == each]) for each in owners])
        is_odd = cosines[0] < usual / 2
        is_twin = cosines[1] >= usual
    else:
        seconds = np.array([each.voiceprint.seconds for each in clips])
        own, other = (
            calibration.compare(roll.vectors[each], vectors, (roll.seconds[each], seconds))[1]
            for each in rows
        )
        if (cohort := calibration.cohort) is not None:
            profiles = [x.voiceprint.profile for x in clips], [roll.profiles[x] for x in rows[1]]
            other = other - calibration.margins(*map(cohort.bearings, profiles))
        is_odd = (own < min(0, calibration.threshold)) & ~np.isnan(cosines[0])
        is_twin = (other >= calibration.threshold_among(max(1, len(roll.names) - 1))) & ~np.isnan(
            cosines[1]
        )
    is_twin |= cosines[1] >= _SAME_CLIP
    if odd := [
        f"{x.source or 'a clip'} ({x.speaker})" for x, y in zip(clips, is_odd, strict=True) if y
    ]:
        log.warning("Unlike their speaker's other clips: %s. Check who speaks.", some_of(odd))
    votes = Counter(zip(owners[is_twin], roll.owners[rows[1, is_twin]], strict=True))
    pairs = {
        tuple(sorted(pair))
        for pair, count in votes.items()
        if 2 * count >= np.sum(owners == pair[0])
    }
    if twins := [f"'{roll.names[one]}' and '{roll.names[other]}'" for one, other in sorted(pairs)]:
        log.warning("One voice seems to be enrolled under two names: %s.", some_of(twins))


def _nearest(vectors: NDArray, owners: NDArray, roll: Roll) -> tuple[NDArray[np.intp], NDArray]:
    """Rows and cosines, `[2, clips]`: under the same name, then under another. NaN for none."""
    known = unit_length(roll.vectors)
    rows, cosines = np.zeros((2, len(owners)), np.intp), np.zeros((2, len(owners)))
    for at, vector in enumerate(unit_length(vectors)):
        alike, is_own = known @ vector, roll.owners == owners[at]
        for side, allowed in enumerate([is_own & (alike < _SAME_CLIP), ~is_own]):
            rows[side, at] = np.argmax(np.where(allowed, alike, -2))
            cosines[side, at] = alike[rows[side, at]] if allowed.any() else np.nan
    return rows, cosines
