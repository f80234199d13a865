"""What a decoder learns of a file without decoding it."""

from dataclasses import dataclass


class Undecodable(Exception):
    """A decoder's own account of why it gave up."""


class Truncated(Undecodable):
    """The format is known and the data is missing, so no other decoder need be tried."""


@dataclass(frozen=True, slots=True)
class Header:
    """A recording's format.

    Attributes:
        sample_rate: In Hz.
        samples: The length of one channel.
        seek_limit: The last sample that a seek reaches exactly; 0 if the file cannot seek.
        cut_short: Whether the file ends before it claims to. `samples` is what is there.
    """

    sample_rate: int
    channels: int
    samples: int
    seek_limit: int
    cut_short: bool = False
