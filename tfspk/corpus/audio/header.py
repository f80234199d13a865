"""What the decoders share: the header they report, their errors, and when they may seek."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

# A lossy decoder depends on what came before, so after a seek it starts this early.
LEAD_IN_SECONDS = 1
# Opus and AAC never quite settle after a seek, so earlier parts are decoded from the start.
INEXACT_SEEK_AFTER_SECONDS = 30

Repairs = tuple[tuple[int, bytes], ...]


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
        seek_limit: The last sample that a seek reaches exactly; None if the file cannot seek.
        cut_short: Whether the file ends before it claims to. `samples` is what is there.
        unclaimed: Whether it goes on after the end that it claims. `samples` includes that.
        repairs: The bytes to read in place of the file's own, by their offset.
    """

    sample_rate: int
    channels: int
    samples: int
    seek_limit: int | None
    cut_short: bool = False
    unclaimed: bool = False
    repairs: Repairs = ()


def open_source(source: str | bytes) -> BinaryIO:
    """`source` is a path, or a file's content."""
    return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")
