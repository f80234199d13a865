"""What holds for every listing of clips: its files are found, and its channels and times count."""

import logging
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfspk.audio.header import Header
from tfspk.audio.locations import Location
from tfspk.base.errors import UserError, counted, some_of
from tfspk.corpus.assemble import speaker_name
from tfspk.corpus.clips import ListedUtterance

log = logging.getLogger(__name__)

# So many rows, from all over a listing, are tried before the others are parsed.
SAMPLED = 5000

# Titles and keys as `column_name` gives them.
CHANNEL_NAMES = (
    *("channel", "channelselector", "channelid", "channelindex", "channelidx", "channelnumber"),
    *("channelno", "audiochannel", "chan", "chnl", "ch", "side"),
)
SECONDS_IN = {
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds", "inseconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds", "inms"], 0.001),
}

_FEW = 20
_SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
_EVERY_CHANNEL = {"", "mix", "mixed", "both", "all", "mono", "stereo", "average"}
_TIME_WORD = re.compile(r"(start|begin|onset|offset|end|stop)(time|sample|frame|sec|ms|idx)?s?")
_NUMBER = re.compile(r"(\d{1,4})(?:[.,]0+)?", re.ASCII)


def require_some_file(listing: str, sample: Sequence[str], resolve: Callable[[str], str]) -> None:
    """Refuses a listing under a wrong root at once. A short one gets its rows named one by one."""
    if len(sample) > _FEW and not any(map(os.path.exists, map(resolve, sample))):
        raise UserError(
            f"None of the {len(sample):,} files tried from {listing} exists. '{sample[0]}' was "
            f"looked for as {resolve(sample[0])}. Correct the paths; if they are relative, move "
            "the listing to the folder that they start from, or run the command there."
        )


def warn_of_lookalikes(path: Path, names: Iterable[str]) -> None:
    """They may be typing slips, or real ids such as 'aB3' and 'Ab3', so they are not merged."""
    first_of: dict[str, str] = {}
    pairs = []
    for name in sorted(set(map(speaker_name, set(names)))):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if first_of.setdefault(plain, name) != name:
            pairs.append(f"'{first_of[plain]}' and '{name}'")
    if pairs:
        log.warning("%s has labels that look alike and count as two: %s.", path, some_of(pairs))


def may_hold_times(title: str) -> bool:
    """Whether a title or key has a word that cuts a part out of a file."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower())
    return any(map(_TIME_WORD.fullmatch, words))


def channel_number(written: str) -> int | None:
    """A number from 0, A or B, or left or right. None for any other word."""
    number = _NUMBER.fullmatch(written)
    return int(number[1]) if number else _SIDES.get(written.lower())


def named_by_channel(
    clips: Sequence[ListedUtterance], written: Sequence[str]
) -> list[ListedUtterance]:
    """Where channels of one file would share an id, they become 'a.wav#0' and 'a.wav#1'."""
    names = [str(each if (n := channel_number(each)) is None else n) for each in written]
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
    listing: str,
    written: Sequence[str],
    clips: Sequence[ListedUtterance],
    headers: Mapping[Location, Header],
) -> list[ListedUtterance]:
    """Gives each clip the channel that is `written` for it.

    Beside a mono file a channel only describes it: the side that it was cut from, or a device.
    """
    chosen, described = [], []
    first: dict[tuple[Location, float, float | None], tuple[ListedUtterance, int]] = {}
    for clip, word in zip(clips, written, strict=True):
        header, number = headers.get(clip.location), channel_number(word)
        if header is None or word.lower() in _EVERY_CHANNEL:
            pass
        elif header.channels > 1:
            if number is None or number >= header.channels:
                raise UserError(
                    f"{listing} gives '{clip.id}' ({clip.listed_at}) the channel '{word}', and "
                    f"{clip.location} has {header.channels} channels. Count them from 0, or write "
                    "A or B, left or right. If the field means something else, rename it."
                )
            clip = replace(clip, channel=number)
        elif number is not None:
            other, its = first.setdefault((clip.location, clip.start, clip.end), (clip, number))
            if its != number:
                raise UserError(
                    f"{other.listed_at} and {clip.listed_at} take two channels from "
                    f"{clip.location}, which has one. Give the recording with its channels apart."
                )
            if number and isinstance(clip.location, str):  # A command picks the side itself.
                described.append(clip.id)
        chosen.append(clip)
    if described:
        log.warning(
            "%s gives a channel after the first for %s, whose one channel is read: %s.",
            listing,
            counted(len(described), "mono file"),
            some_of(described),
        )
    return chosen
