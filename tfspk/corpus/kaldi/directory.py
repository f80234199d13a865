"""Reads a Kaldi data directory. Its audio is indexed here, and its features in features.py."""

import logging
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tfspk.audio.locations import Location
from tfspk.base.errors import counted, some_of
from tfspk.corpus import listings
from tfspk.corpus.assemble import speaker_name
from tfspk.corpus.clips import ListedUtterance, index_clips
from tfspk.corpus.kaldi import tables
from tfspk.corpus.kaldi.features import index_features
from tfspk.corpus.kaldi.tables import KaldiTable, is_count, read_table
from tfspk.corpus.rejects import malformed
from tfspk.corpus.table import Corpus, ReadOptions

log = logging.getLogger(__name__)

RECORDING_FORM = "<recording> <path>"

_LISTINGS = ("feats.scp", "wav.scp")
_INSIDE_ARCHIVE = re.compile(r"\.ark:\d+$")


def is_kaldi(path: Path) -> bool:
    """Whether this is a directory with feats.scp or wav.scp, or one of those two files."""
    return path.name in _LISTINGS or any((path / name).exists() for name in _LISTINGS)


def read_kaldi(path: Path, options: ReadOptions) -> Corpus:
    if path.is_dir():
        present = [path / name for name in _LISTINGS if (path / name).exists()]
        path = present[0 if options.prefer == "features" else -1] if present else path / "wav.scp"
    if path.name == "feats.scp":
        corpus = index_features(str(path.parent), read_table(path, tables.SCRIPT_FORM), options)
    else:
        corpus = index_recordings(str(path.parent), read_table(path, RECORDING_FORM), options)
    spklist = path.with_name("spklist")
    return _in_spklist_order(corpus, spklist) if corpus.labelled and spklist.exists() else corpus


def index_recordings(name: str, recordings: KaldiTable, options: ReadOptions) -> Corpus:
    """Indexes the audio of wav.scp, applying `segments` and `reco2file_and_channel`."""
    locations = _locations(recordings, options.allow_commands)
    segments = recordings.beside("segments")
    table = read_table(segments, tables.SEGMENT_FORM) if segments else recordings
    speakers = tables.speakers_beside(table, options.need_speakers)
    clips = []
    for row, key in enumerate(table.keys):
        speaker, place = speakers[row] if speakers else None, table.place(row)
        if not segments:
            clips.append(ListedUtterance(key, locations[key], speaker, listed_at=place))
            continue
        recording, start, end, channel = tables.parse_segment(table, row)
        if recording not in locations:
            cause = f"{place} names the recording '{recording}', which {recordings.name} lacks."
            raise malformed(place, cause, "Add it there, or remove the segment.")
        location = locations[recording]
        clips.append(ListedUtterance(key, location, speaker, recording, start, end, channel, place))
    if segments:
        used = {clip.session for clip in clips}
        listings.warn_of_unused_recordings(segments, locations.keys() - used)
    if vad := recordings.beside("vad.scp"):
        log.info("%s applies to features, so it is not used for the audio.", vad)
    if not (path := recordings.beside("reco2file_and_channel")):
        return index_clips(name, clips, options)
    sides = _read_sides(path)
    # A channel that the segment itself names takes precedence.
    written = [
        "" if clip.channel is not None else sides.get(clip.session or clip.id, "") for clip in clips
    ]
    review = partial(listings.on_their_channels, str(path), written)
    return index_clips(name, clips, options, review)


def _locations(table: KaldiTable, allow_commands: bool) -> dict[str, Location]:
    sample = table.values[:: 1 + len(table.values) // listings.SAMPLED]
    if not any(value.endswith("|") or _INSIDE_ARCHIVE.search(value) for value in sample):
        listings.require_some_file(table.name, sample, table.resolver(sample))
    resolve = table.resolver(table.values)
    locations: dict[str, Location] = {}
    for row, (key, value) in enumerate(zip(table.keys, table.values, strict=True)):
        if _INSIDE_ARCHIVE.search(value):
            cause = f"{table.place(row)} points into an archive ({value})."
            raise malformed(table.name, cause, "List audio files, or commands that write them.")
        locations[key] = table.command(row, value, allow_commands) or resolve(value)
    return locations


def _read_sides(path: Path) -> dict[str, str]:
    """Each recording's channel: a letter, or a number counted from 0."""
    form = "<recording> <file> <side>, where the side is A or B"
    table = read_table(path, form, lambda value: len(value.split()) > 1)
    sides = [value.split()[-1] for value in table.values]
    # NIST's formats, which this table serves, count from 1.
    if "0" not in sides:
        sides = [str(int(side) - 1) if is_count(side) else side for side in sides]
    return dict(zip(table.keys, sides, strict=True))


def _in_spklist_order(corpus: Corpus, path: Path) -> Corpus:
    """Renumbers the speakers by a spklist's indices, closing the gaps of those who are absent."""
    form = "<speaker> <index>, with a different index from 0 up for each speaker"
    table = read_table(path, form)
    speaker_at: dict[int, str] = {}
    for row, (speaker, index) in enumerate(zip(table.keys, table.values, strict=True)):
        if not is_count(index) or int(index) in speaker_at:
            raise table.malformed(row, form)
        speaker_at[int(index)] = speaker_name(speaker)
    present = set(corpus.label_names)
    if unlisted := sorted(present.difference(speaker_at.values())):
        cause = f"{path} lacks {counted(len(unlisted), 'speaker')}: {some_of(unlisted)}."
        raise malformed(path, cause, "Complete the file, or remove it.")
    if absent := [speaker for speaker in speaker_at.values() if speaker not in present]:
        log.warning("%s: no utterance, and so no class, for %s.", path, some_of(absent))
    names = [speaker for _, speaker in sorted(speaker_at.items()) if speaker in present]
    label_of = {speaker: label for label, speaker in enumerate(names)}
    renumbered = np.array([label_of[speaker] for speaker in corpus.label_names], np.int32)
    return replace(corpus, label_names=tuple(names), labels=renumbered[corpus.labels])
