"""What a decoder learns of a file without decoding it."""

from dataclasses import dataclass


class Undecodable(Exception):
    """A decoder's own account of why it gave up."""


class Truncated(Undecodable):
    """The format is known and the data is missing, so no other decoder need be tried."""


@dataclass(frozen=True, slots=True)
class Header:
    """`samples` counts one channel. `cut_short` is set when the file ends before it claims to."""

    sample_rate: int
    channels: int
    samples: int
    seekable: bool = True
    cut_short: bool = False
