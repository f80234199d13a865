"""Finds the gaps in a track: where its time stamps call for silence between decoded samples.

A position in playback time counts that silence, so it agrees with what a media player shows.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Encoder delay, rounding and a recorder's jitter move a time stamp by less than this.
_SHORTEST_GAP_SECONDS = 0.1
# Time stamps that fall this far behind the sound have started afresh, as in joined files.
_RESTART_SECONDS = 1
# A shift counts only if it lasts this long. Packets that were merely held up catch up sooner.
LASTING_SECONDS = 2
_FEW_FRAMES = 16  # So near the end of a track, too little follows to show that a shift lasts.
# The gaps may total an hour plus ten times the sound, so that a small file stays cheap to read.
_FREE_SILENCE_SECONDS = 3600
_SILENCE_PER_SOUND = 10


class Gap(NamedTuple):
    """Silence from sample `start` to `stop` in playback time, after `decoded` real samples."""

    start: int
    stop: int
    decoded: int


def find_gaps(
    times: NDArray[np.float64],
    positions: Sequence[int],
    sample_rate: int,
    is_splice: Callable[[float, float], bool] = lambda start, end: False,
) -> tuple[tuple[Gap, ...], bool]:
    """The gaps in a track, and whether its time stamps also make a jump too long to believe.

    No sound is ever dropped: where the time stamps go back, the sound carries on.

    Args:
        times: Each frame's time stamp, in seconds from the start of the file.
        positions: The number of samples decoded before each frame.
        is_splice: Whether a player skips a jump between these two times instead of waiting.
    """
    decoded = np.asarray(positions, np.int64)
    leads = times - decoded / sample_rate  # How far each stamp is ahead of the sound.
    allowed = _FREE_SILENCE_SECONDS * sample_rate + _SILENCE_PER_SOUND * int(decoded.max(initial=0))
    gaps: list[Gap] = []
    accepted_lead, inserted, is_broken = 0.0, 0, False
    for frame, lead in enumerate(leads.tolist()):
        if -_RESTART_SECONDS <= lead - accepted_lead <= _SHORTEST_GAP_SECONDS:
            continue
        position = positions[frame]
        last = bisect_right(positions, position + LASTING_SECONDS * sample_rate)
        coming = leads[frame:last] - accepted_lead
        # At the very end nothing shows whether a shift lasts, so only a large one counts.
        is_at_end = frame > max(0, len(leads) - _FEW_FRAMES)
        shortest = _RESTART_SECONDS if is_at_end else _SHORTEST_GAP_SECONDS
        if coming.max() < -_RESTART_SECONDS:
            accepted_lead += float(coming.max())
        elif (jump := float(coming.min())) > shortest:
            accepted_lead += jump
            length = round(jump * sample_rate)
            if is_splice(times[frame] - jump, times[frame]):
                continue
            if inserted + length > allowed:
                is_broken = True
                continue
            gaps.append(Gap(position + inserted, position + inserted + length, position))
            inserted += length
    return tuple(gaps), is_broken


def decoded_before(gaps: Sequence[Gap], sample: int) -> int:
    """How many decoded samples come before this sample in playback time."""
    begun = bisect_right(gaps, sample, key=lambda gap: gap.start)
    return gaps[begun - 1].decoded + max(0, sample - gaps[begun - 1].stop) if begun else sample


def gaps_within(gaps: Sequence[Gap], start: int, stop: int) -> list[tuple[int, int]]:
    """The gaps between two samples in playback time, as (start, stop) counted from `start`."""
    first = bisect_right(gaps, start, key=lambda gap: gap.stop)
    last = bisect_left(gaps, stop, key=lambda gap: gap.start)
    return [
        (max(gap.start, start) - start, min(gap.stop, stop) - start) for gap in gaps[first:last]
    ]


def with_gaps(
    sound: NDArray[np.float32], gaps: Sequence[Gap], start: int, stop: int
) -> NDArray[np.float32]:
    """Inserts silence into `sound` to give `[stop - start, channels]` samples in playback time."""
    if len(sound) == stop - start:
        return sound
    is_real = np.ones(stop - start, bool)
    for first, last in gaps_within(gaps, start, stop):
        is_real[first:last] = False
    samples = np.zeros((stop - start, sound.shape[1]), np.float32)
    samples[is_real] = sound
    return samples
