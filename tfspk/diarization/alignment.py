"""Puts a transcript on the player's clock, where a recording starts late or has gaps.

Sound that is extracted from such a file has the gaps closed up, and so has a transcript of that
sound: it is on the shortened clock. Captions that came with the file are on the player's.
"""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from tfspk.diarization.turns import Cue, Turn

log = logging.getLogger(__name__)

Gaps = Sequence[tuple[float, float]]

_SLACK = 0.5  # Seconds by which a cue's time may stray over a gap that the cue does not span.


def on_players_clock(cues: list[Cue], gaps: Gaps, turns: Sequence[Turn]) -> list[Cue]:
    """The cues as they are or moved past the gaps, whichever puts more of their words on speech.

    Args:
        gaps: Sorted (start, end) seconds on the player's clock.
        turns: On the player's clock, without overlap.
    """
    if not (cues and gaps and turns):
        return cues
    starts, ends = np.transpose(gaps)
    missing = np.concatenate([[0], np.cumsum(ends - starts)])  # Before each gap, and in all.
    closed_at = starts - missing[:-1]

    def moved(cue: Cue) -> Cue:
        slack = min(_SLACK, (cue.end - cue.start) / 2)
        before = missing[closed_at.searchsorted([cue.start + slack, cue.end - slack], "right")]
        start, end = np.round(np.add(cue[:2], before), 3).tolist()
        return cue._replace(start=start, end=end, words=tuple(map(moved, cue.words)))

    shifted = list(map(moved, cues))
    # With no evidence either way, it is the commoner case: Whisper hears the extracted sound.
    is_shortened = _seconds_on_speech(shifted, turns) >= _seconds_on_speech(cues, turns)
    log.info(
        "The recording lacks %.1f s of sound, first at %.1f s. The transcript's words fit %s.",
        missing[-1],
        starts[0],
        "the sound with that left out, so they are moved to the player's times"
        if is_shortened
        else "the player's times, so they are not moved",
    )
    return shifted if is_shortened else cues


def within_part(cues: list[Cue], start: float, seconds: float) -> list[Cue]:
    """The cues of the part that begins at `start`, in its own times.

    A transcript that fits in the part's length is of the part. A longer one is of the whole file.
    """
    if not cues or max(cue.start for cue in cues) < seconds:
        return cues

    def cropped(some: Sequence[Cue]) -> Iterator[Cue]:
        for cue in some:
            if cue.end > start and cue.start < start + seconds:
                first, last = np.clip(np.subtract(cue[:2], start), 0, seconds).round(3).tolist()
                yield cue._replace(start=first, end=last, words=tuple(cropped(cue.words)))

    log.info("The transcript is of the whole file, so only its words in this part are kept.")
    return list(cropped(cues))


def _seconds_on_speech(cues: Sequence[Cue], turns: Sequence[Turn]) -> float:
    edges = np.ravel([turn[:2] for turn in turns])
    spoken_by_then = np.cumsum(np.ravel([(0, turn.end - turn.start) for turn in turns]))
    times = np.array([word[:2] for cue in cues for word in cue.words or [cue]])
    times = times[np.isfinite(times[:, 1])]  # A cue with an open end says nothing.
    return round(float(np.diff(np.interp(times, edges, spoken_by_then)).sum()), 2)
