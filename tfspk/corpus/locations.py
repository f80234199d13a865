"""Where listed data lives: a path that may be relative, or the output of a shell command."""

import os
import subprocess
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.corpus.rejects import BadUtterance

_PATHS_TRIED = 20


@dataclass(frozen=True)
class Command:
    """A shell command that the user has allowed. Make one with `allowed_command`."""

    text: str

    def __str__(self) -> str:
        return f"`{self.text}`"


@dataclass(frozen=True, eq=False)
class Buffer:
    """An encoded file that a program holds in memory, and what messages call it.

    `file_name` is known for an open file. Its suffix tells the format where no header does.
    """

    name: str
    content: bytes
    file_name: str = ""

    def __str__(self) -> str:
        return self.name


# A path is a plain string, which takes far less memory than a Path. It is never run.
Location = str | Command | Buffer


def allowed_command(text: str, listed_at: str, allow_commands: bool) -> Command:
    if not allow_commands:
        raise UserError(
            f"{listed_at} is a shell command: `{text}`. "
            "If you trust this file, pass `allow_commands=True` to run its commands."
        )
    return Command(text)


# Consecutive segments usually share a recording, so the last few outputs are kept.
@lru_cache(maxsize=4)
def output_of(command: Command) -> bytes:
    """Runs the command in the working directory, as Kaldi does."""
    done = subprocess.run(command.text, shell=True, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        detail = f"it exited with status {done.returncode} ({complaint[:200] or 'no message'})"
        raise BadUtterance(str(command), "unreadable", detail)
    return done.stdout


def path_resolver(
    listing: Path, paths: Sequence[str], root: Path | None = None
) -> Callable[[str], str]:
    """A function that makes the paths of a listing absolute.

    Tools disagree on what a relative path starts from: the listing's folder, Common Voice's
    `clips`, the working directory, or a recipe's root above the listing. One base serves the
    whole listing, so that a missing file is never replaced by a namesake from elsewhere. Where the
    format prescribes a `root`, that is tried first.
    """
    folder = listing.absolute().parent
    bases = [folder, folder / "clips", Path.cwd(), *folder.resolve().parents[:3]]
    if root is not None:
        bases.insert(0, root)
    sample = paths[:: max(1, len(paths) // _PATHS_TRIED)]

    def found_from(base: Path) -> int:
        # Unlike Path.exists, this does not raise on a name that is too long.
        return sum(os.path.exists(_joined(str(base), path)) for path in sample)  # noqa: PTH110

    chosen = str(max(bases, key=found_from))
    return lambda path: _joined(chosen, path)


def _joined(base: str, path: str) -> str:
    # os.path is several times quicker than pathlib, and listings have millions of lines.
    joined = os.path.join(base, os.path.expanduser(path))  # noqa: PTH111, PTH118
    if joined.isascii() and "\\" not in joined:
        return joined
    # A listing from another system may spell separators and accents its own way.
    forward = joined.replace("\\", "/")
    accented = [unicodedata.normalize(form, forward) for form in ("NFC", "NFD")]
    as_utf8 = os.fsdecode(forward.encode("utf-8", "replace"))
    return next(filter(os.path.exists, [joined, forward, *accented, as_utf8]), joined)
