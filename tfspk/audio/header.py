"""What a file says of itself: its rate, channels and length, and how it must be read."""

from dataclasses import dataclass

from tfspk.audio.clock import Gap
from tfspk.audio.kinds import Coding

# A lossy decoder depends on what came before, so after a seek it starts this early.
LEAD_IN_SECONDS = 1
# Opus and AAC never quite settle after a seek, so earlier parts are decoded from the start.
INEXACT_SEEK_AFTER_SECONDS = 30


Repairs = tuple[tuple[int, bytes], ...]


class Undecodable(Exception):
    """A decoder's own account of why it gave up."""


class NoSound(Undecodable):
    """The file is in order, and has no audio track."""


class Truncated(Undecodable):
    """The format is known and the data is missing, so no other decoder need be tried."""


@dataclass(frozen=True, slots=True)
class Header:
    """A recording's format.

    Attributes:
        sample_rate: In Hz.
        samples: The length of one channel, with its gaps.
        seek_limit: The last sample that a seek reaches exactly; None if the file cannot seek.
        cut_short: Whether the file ends before it claims to. `samples` is what is there.
        unclaimed: Whether it goes on after the end that it claims. `samples` includes that.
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
    unclaimed: bool = False
    repairs: Repairs = ()
    coding: Coding | None = None
    track: int = 0
    tracks: int = 1
    gaps: tuple[Gap, ...] = ()
    has_broken_clock: bool = False
