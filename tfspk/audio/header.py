"""An audio file's rate, channels and length, and the errors that the decoders raise."""

from dataclasses import dataclass

from tfspk.audio.clock import Gap
from tfspk.audio.kinds import Coding
from tfspk.audio.wav import Repairs

# A lossy decoder depends on what came before, so after a seek it starts this early.
LEAD_IN_SECONDS = 1
# Opus and AAC decode slightly differently after a seek, so they seek only past this many seconds.
INEXACT_SEEK_SECONDS = 30


class Undecodable(Exception):
    """A decoder gave up. The message says why."""


class NoSound(Undecodable):
    """The file is valid but has no audio track."""


class Truncated(Undecodable):
    """The format is known and the data is missing, so no other decoder need be tried."""


@dataclass(frozen=True, slots=True)
class Header:
    """A recording's format.

    Attributes:
        samples: The length of one channel at `sample_rate` Hz, including its gaps.
        seek_limit: The last sample that a seek reaches exactly; None if the file cannot seek.
        cut_short: Whether the file ends before it claims to. `samples` is what is there.
        overlong: Whether it goes on after the end that it claims. `samples` includes that.
        repairs: The bytes to read in place of the file's own, by their offset.
        coding: How the samples are stored, if the file has no header to say so.
        track, tracks: Which audio track this is, counted from 0, and how many the file has.
        gaps: Where a player is silent, because the track starts late or has no packets.
        has_broken_clock: Whether the time stamps make a jump that is too long to fill.
    """

    sample_rate: int
    channels: int
    samples: int
    seek_limit: int | None
    cut_short: bool = False
    overlong: bool = False
    repairs: Repairs = ()
    coding: Coding | None = None
    track: int = 0
    tracks: int = 1
    gaps: tuple[Gap, ...] = ()
    has_broken_clock: bool = False
