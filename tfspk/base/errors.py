"""The error that stands for a user's mistake, and wording shared by its messages."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """A mistake in a parameter, a file or a command; the message names it and the remedy.

    Commands print the message and exit with status 2, without a traceback.
    """

    status = 2


def did_you_mean(found: str, valid: Iterable[str], prefix: str = "") -> str:
    """The nearest valid name as a sentence, or all of them when none is near."""
    names = list(valid)
    nearest = difflib.get_close_matches(found.lower(), names, n=1)
    if nearest:
        return f"Did you mean '{prefix}{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."


def some_of(names: Sequence[str], shown: int = 3) -> str:
    """A list short enough for a message: 'a, b, c and 7 more'."""
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def counted(number: int, noun: str) -> str:
    """'1 clip' or '2,000 clips', for a noun whose plural ends in s."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
