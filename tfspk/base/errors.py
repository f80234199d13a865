"""The errors that stand for a mistake in the input, and wording that their messages share."""

import difflib
import re
from collections.abc import Iterable, Sequence
from os import PathLike, fspath
from typing import Any, Literal

Unusable = Literal[
    "unreadable", "empty", "silent", "not finite", "too short", "too long", "without speech"
]


class UserError(Exception):
    """A mistake in a parameter, a file or a command, as opposed to a fault in tfspk.

    Printed, it gives the cause and then the remedy. A command prints that and exits with `status`.
    A server should pass on only `code` and `message`.

    Attributes:
        code: A stable name for the kind of mistake, which a program can act on.
        remedy: What whoever runs tfspk can do about it. It may name commands and arguments.
        path: The file or folder that the mistake is about, if there is one.
    """

    code = "invalid_input"
    status = 2
    _in_place_of_the_path = "the file"

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        *,
        path: str | PathLike[str] | None = None,
        code: str | None = None,
    ) -> None:
        gap = "" if cause.endswith("\n") else " "
        super().__init__(f"{cause}{gap}{remedy}".rstrip())
        self.cause, self.remedy, self.code = cause, remedy, code or self.code
        self.path = None if path is None else fspath(path)

    @property
    def message(self) -> str:
        """The cause without the path, in words that are fit for an end user."""
        if not self.path:
            return self.cause
        whole_path = rf"(?<![^\s'\"(=]){re.escape(self.path)}(?!\w)"
        text = re.sub(whole_path, self._in_place_of_the_path, self.cause)
        return text[0].upper() + text[1:]

    def within(self, place: str, path: str | PathLike[str] | None = None) -> "UserError":
        """This error with `place`, such as a file's name, written before its cause."""
        cause = f"{place}: {self.cause}"
        return UserError(cause, self.remedy, path=path or self.path, code=self.code)

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets every subclass cross a process boundary, whatever arguments it takes."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class UnusableAudio(UserError):
    """One clip cannot be used, though others may be fine. The code is its `reason`."""

    _in_place_of_the_path = "the clip"

    def __init__(
        self, source: str, reason: Unusable, detail: str, remedy: str = "Give another recording."
    ) -> None:
        cause = f"{source} is {reason}: {detail}."
        super().__init__(cause, remedy, path=source, code=reason.replace(" ", "_"))
        self.source, self.reason, self.detail = source, reason, detail

    def detached(self) -> "UnusableAudio":
        """This error without its traceback, which would keep the decoded audio alive."""
        self.__cause__ = self.__context__ = None
        return self.with_traceback(None)


def cannot_read(path: str | PathLike[str], error: OSError) -> UserError:
    code = "not_found" if isinstance(error, FileNotFoundError) else "unreadable_file"
    return UserError(f"Cannot read {path}: {error.strerror or error}.", path=path, code=code)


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
