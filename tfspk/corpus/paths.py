"""The places that a listing names: paths that may be relative, and shell commands."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from tfspk.audio.locations import Command
from tfspk.base.errors import UserError

_PATHS_TRIED = 20


def allowed_command(text: str, listed_at: str, allow_commands: bool) -> Command:
    if not allow_commands:
        raise UserError(
            f"{listed_at} is a shell command: `{text}`. "
            "If you trust this file, pass `allow_commands=True` to run its commands."
        )
    return Command(text)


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
