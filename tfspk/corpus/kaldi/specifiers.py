"""Kaldi's way of naming a table to read or write, such as `ark,scp:a.ark,a.scp`."""

import re
from typing import NamedTuple

from tfspk.base.errors import UserError

STANDARD_STREAM = "-"

_SPECIFIER = re.compile(r"((?:[a-z]+,)*(?:ark|scp)(?:, ?[a-z]+)*):(.*)", re.DOTALL)
# Kaldi's hints on order, flushing and tolerance, none of which changes a result here.
_HINTS = {"b", "t", "f", "nf", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}


class Specifier(NamedTuple):
    """Attributes:
    kinds: "ark", "scp" or both, in the order given.
    place: What follows the colon: file names, a command with its `|`, or `-`.
    """

    kinds: tuple[str, ...]
    place: str
    is_text: bool = False


def parse_specifier(text: str) -> Specifier | None:
    """None for an ordinary path. A bare `-` is `ark:-`."""
    if text == STANDARD_STREAM:
        return Specifier(("ark",), STANDARD_STREAM)
    if not (found := _SPECIFIER.fullmatch(text)):
        return None
    words = [word.strip() for word in found[1].split(",")]
    kinds = tuple(word for word in words if word in ("ark", "scp"))
    if unknown := [word for word in words if word not in {*_HINTS, *kinds}]:
        raise UserError(f"'{text}' has the option '{unknown[0]}', which Kaldi lacks. Remove it.")
    return Specifier(kinds, found[2].strip() or STANDARD_STREAM, "t" in words)


def require_allowed(text: str, allow_commands: bool) -> None:
    if not allow_commands:
        raise UserError(f"'{text}' holds a shell command. To run it, pass --allow-commands.")


def require_success(command: str, status: int) -> None:
    if status:
        raise UserError(f"`{command}` exited with status {status}. See its messages above.")
