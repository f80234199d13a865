"""What all lists of clips have in common: relative paths, shell commands, channels and times."""

import logging
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tfspk.audio.locations import Command, Location
from tfspk.base.errors import UserError, counted, some_of
from tfspk.corpus.assemble import speaker_name
from tfspk.corpus.clips import Headers, ListedUtterance
from tfspk.corpus.rejects import file_of, malformed

log = logging.getLogger(__name__)

# The files of this many rows, from all over a listing, are looked for before the rest is parsed.
SAMPLED = 5000

# Column titles and JSON keys, as `column_name` normalises them.
_CHANNEL_NAMES = (
    "channel channelselector channelid channelindex channelidx channelnumber channelno "
    "audiochannel chan chnl ch side"
)
CHANNEL_NAMES = tuple(_CHANNEL_NAMES.split())
SECONDS_IN = {
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds", "inseconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds", "inms"], 0.001),
}

_PATHS_TRIED = 20
_SHORT_LISTING = 20
_SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
_EVERY_CHANNEL = {"", "mix", "mixed", "both", "all", "mono", "stereo", "average"}
_TIME_WORD = re.compile(r"(start|begin|onset|offset|end|stop)(time|sample|frame|sec|ms|idx)?s?")
_NUMBER = re.compile(r"(\d{1,4})(?:[.,]0+)?", re.ASCII)


def allowed_command(text: str, listed_at: str, allow_commands: bool) -> Command:
    if not allow_commands:
        remedy = "If you trust this file, pass `allow_commands=True` to run its commands."
        cause = f"{listed_at} is a shell command: `{text}`."
        raise UserError(cause, remedy, path=file_of(listed_at))
    return Command(text)


def path_resolver(
    listing: Path, paths: Sequence[str], root: Path | None = None
) -> Callable[[str], str]:
    """A function that makes the paths of a listing absolute.

    Tools disagree on what a relative path starts from: the listing's folder, Common Voice's
    `clips`, the working directory, or a recipe's root above the listing. One base serves the
    whole listing, so that a missing file is never replaced by another of the same name. Where the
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
    """Joins a listed path to its base, allowing for another system's separators and accents."""
    # os.path is several times quicker than pathlib, and listings have millions of lines.
    joined = os.path.join(base, os.path.expanduser(path))  # noqa: PTH111, PTH118
    if joined.isascii() and "\\" not in joined:
        return joined
    forward = joined.replace("\\", "/")
    accented = [unicodedata.normalize(form, forward) for form in ("NFC", "NFD")]
    as_utf8 = os.fsdecode(forward.encode("utf-8", "replace"))
    return next(filter(os.path.exists, [joined, forward, *accented, as_utf8]), joined)


def require_some_file(listing: str, sample: Sequence[str], resolve: Callable[[str], str]) -> None:
    """Fails early if no file of a long listing exists. A short one's are reported one by one."""
    if len(sample) > _SHORT_LISTING and not any(map(os.path.exists, map(resolve, sample))):
        raise UserError(
            f"None of the {len(sample):,} files tried from {listing} exists. '{sample[0]}' was "
            f"looked for as {resolve(sample[0])}.",
            "Correct the paths; if they are relative, move the listing to the folder that they "
            "start from, or run the command there.",
            path=listing,
            code="not_found",
        )


def warn_of_lookalikes(path: Path, names: Iterable[str]) -> None:
    """Warns of names such as 'aB3' and 'Ab3'. They may be distinct ids, so they are not merged."""
    first_of: dict[str, str] = {}
    pairs = []
    for name in sorted(set(map(speaker_name, set(names)))):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if first_of.setdefault(plain, name) != name:
            pairs.append(f"'{first_of[plain]}' and '{name}'")
    if pairs:
        log.warning("%s has labels that look alike and count as two: %s.", path, some_of(pairs))


def warn_of_unused_recordings(segments: Path, unused: Collection[str]) -> None:
    if unused:
        count, names = counted(len(unused), "recording"), some_of(sorted(unused))
        log.warning("Left out %s that %s does not name: %s.", count, segments, names)


def may_hold_times(title: str) -> bool:
    """Whether a column title or JSON key has a word such as 'start' or 'end'."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower())
    return any(map(_TIME_WORD.fullmatch, words))


def channel_number(written: str) -> int | None:
    """The channel that a number, A, B, 'left' or 'right' names. None for any other word."""
    number = _NUMBER.fullmatch(written)
    return int(number[1]) if number else _SIDES.get(written.lower())


def named_by_channel(
    clips: Sequence[ListedUtterance], written: Sequence[str]
) -> list[ListedUtterance]:
    """Where channels of one file would share an id, they become 'a.wav#0' and 'a.wav#1'."""
    numbers = map(channel_number, written)
    names = [word if n is None else str(n) for word, n in zip(written, numbers, strict=True)]
    first: dict[tuple[str, Location], str] = {}
    shared = {
        clip.id
        for clip, name in zip(clips, names, strict=True)
        if first.setdefault((clip.id, clip.location), name) != name
    }
    return [
        replace(clip, id=f"{clip.id}#{name}") if name and clip.id in shared else clip
        for clip, name in zip(clips, names, strict=True)
    ]


def on_their_channels(
    listing: str, written: Sequence[str], clips: Sequence[ListedUtterance], headers: Headers
) -> list[ListedUtterance]:
    """Gives each clip the channel that is `written` for it.

    A channel that is given for a mono file is ignored: it may name the side that the file was cut
    from, or a device.
    """
    chosen, ignored = [], []
    first: dict[tuple[Location, float, float | None], tuple[ListedUtterance, int]] = {}
    for clip, word in zip(clips, written, strict=True):
        header, number = headers.get(clip.location), channel_number(word)
        if header is None or word.lower() in _EVERY_CHANNEL:
            pass
        elif header.channels > 1:
            if number is None or number >= header.channels:
                raise malformed(
                    listing,
                    f"{listing} gives '{clip.id}' ({clip.listed_at}) the channel '{word}', and "
                    f"{clip.location} has {header.channels} channels.",
                    "Count them from 0, or write A or B, left or right. If the field means "
                    "something else, rename it.",
                )
            clip = replace(clip, channel=number)
        elif number is not None:
            span = clip.location, clip.start, clip.end
            other, other_number = first.setdefault(span, (clip, number))
            if other_number != number:
                rows = f"{other.listed_at} and {clip.listed_at}"
                cause = f"{rows} take two channels from {clip.location}, which has one."
                raise malformed(listing, cause, "Give the recording with its channels apart.")
            if number and isinstance(clip.location, str):  # A command picks the side itself.
                ignored.append(clip.id)
        chosen.append(clip)
    if ignored:
        message = "%s gives a channel after the first for %s, whose one channel is read: %s."
        log.warning(message, listing, counted(len(ignored), "mono file"), some_of(ignored))
    return chosen
