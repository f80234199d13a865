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
    """A recording's format, and what is wrong with it."""

    sample_rate: int
    channels: int
    samples: int  # The length of one channel at `sample_rate` Hz, including its gaps.
    seek_limit: int | None  # The last sample that a seek reaches exactly; None if it cannot seek.
    cut_short: bool = False  # The file ends before it claims to. `samples` is what is there.
    overlong: bool = False  # It goes on after the end that it claims. `samples` includes that.
    repairs: Repairs = ()
    coding: Coding | None = None  # How the samples are stored, if the file has no header to say so.
    track: int = 0  # Which of the file's audio tracks this is, counted from 0.
    tracks: int = 1
    gaps: tuple[Gap, ...] = ()  # Where a player is silent: the track starts late or has no packets.
    has_broken_clock: bool = False  # The time stamps make a jump that is too long to fill.
