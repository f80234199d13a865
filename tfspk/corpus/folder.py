"""A folder of audio, laid out as `<speaker>/<session>/**/<file>`, or one audio file."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfspk.audio import kinds, probe
from tfspk.audio.recording import first_bytes, suffix_of
from tfspk.audio.waveform import split_clip_id
from tfspk.base.errors import UnusableAudio, UserError, counted, some_of
from tfspk.corpus.clips import ListedUtterance, index_clips
from tfspk.corpus.table import Corpus, ReadOptions

log = logging.getLogger(__name__)

_SOUND_SUFFIXES = kinds.WITH_HEADER | kinds.HEADERLESS.keys()
_SKIPPED_SHOWN = 10
# Folders that group speakers: parts of a data set, TIMIT's dialect regions, and the sexes.
_GROUP = re.compile(
    r"(.*[-_ ])?(train|test|dev|eval|valid|val)(ing|ation|uation|elopment)?([-_ ].*|\d*)"
    r"|data|wavs?\d*|audios?|aac|flac|clips|speakers|recordings|dr[1-8]|(fe)?male|(wo)?men",
    re.IGNORECASE,
)
_SPEAKER = re.compile(r"(id|spk|speaker|actor)[-_ ]?\d+|[ps]\d{3,5}|[fm][a-z]{3}\d", re.IGNORECASE)


def is_audio_file(path: Path) -> bool:
    """Whether a path names one recording or a part of one, and not a listing or a folder."""
    file = split_clip_id(str(path))[0]
    suffix = suffix_of(file)
    if suffix in _SOUND_SUFFIXES or suffix in kinds.AMBIGUOUS:
        return not Path(file).is_dir()
    try:
        magic = first_bytes(file)
    except UnusableAudio:
        return False
    return kinds.has_header(magic) or kinds.may_be_mpeg(magic)


def read_file(path: Path, options: ReadOptions) -> Corpus:
    if options.need_speakers:
        remedy = "Give a folder with a sub-folder for each speaker, or a manifest."
        raise UserError(f"{path} is one recording, and speakers are needed.", remedy, path=path)
    file, (start, end, channel) = split_clip_id(str(path))
    name, location = _printable(path.name), str(Path(file).absolute())
    clip = ListedUtterance(name, location, start=start or 0.0, end=end, channel=channel)
    return index_clips(str(path), [clip], options)


def read_folder(folder: Path, options: ReadOptions) -> Corpus:
    files = audio_files(folder)
    loose = [name for name in files if "/" not in name]
    if loose and options.need_speakers:
        found = f"{counted(len(loose), 'audio file')} without a speaker: {some_of(loose)}"
        remedy = "Move each into a sub-folder named after its speaker, or give a manifest."
        raise UserError(f"{folder} has {found}.", remedy, path=folder)
    clips = []
    for name, path in files.items():
        speaker, session, *_ = [*name.split("/")[:-1], None, None]
        clips.append(ListedUtterance(name, path, speaker, session))
    _warn_if_speakers_are_deeper(folder, clips)
    return index_clips(str(folder), clips, options)


def _warn_if_speakers_are_deeper(folder: Path, clips: Sequence[ListedUtterance]) -> None:
    """Guesses from the folders' names whether the top level holds groups, such as train/."""
    below = defaultdict(set)
    for clip in clips:
        if clip.speaker and clip.session:
            below[clip.speaker].add(clip.session)

    def is_group(name: str) -> bool:
        holds_speakers = all(map(_SPEAKER.fullmatch, below[name])) and len(below[name]) > 1
        return bool(_GROUP.fullmatch(name)) or (holds_speakers and not re.search(r"\d\d", name))

    groups = set(filter(is_group, below))
    if 2 * sum(clip.speaker in groups for clip in clips) > len(clips):
        largest = max(sorted(groups), key=lambda name: len(below[name]))
        log.warning(
            "In %s the speakers seem to lie a level deeper: %s count as one speaker each. If so, "
            "give the folder just above the speakers' own, such as %s, or a manifest.",
            folder,
            some_of(sorted(groups)),
            folder / largest,
        )


def open_sounds(folder: Path, sample_rate: int) -> Corpus:
    """Every audio file under a folder at any depth, unlabelled: noise, or room responses."""
    files = audio_files(Path(folder).expanduser())
    clips = [ListedUtterance(name, path) for name, path in files.items()]
    return index_clips(str(folder), clips, ReadOptions(sample_rate, need_speakers=False))


def audio_files(folder: Path) -> dict[str, str]:
    """Each recording's absolute path, by its path within the folder.

    A file counts by its suffix, or else by its content. What may be sound and cannot be read is
    named in a warning.
    """
    try:
        found = sorted(_walk(folder.absolute(), "", frozenset()))
    except OSError as error:
        cause = f"Cannot list {error.filename}: {error.strerror}."
        raise UserError(cause, path=error.filename, code="unreadable_file") from error
    files, skipped = {}, {}
    for name, path in found:
        try:
            if _is_recording(path):
                files[_printable(name)] = path
        except UnusableAudio as error:
            skipped[_printable(name)] = kinds.with_path(error.detail, path)
    if skipped:
        first, reason = next(iter(skipped.items()))
        count, names = counted(len(skipped), "file"), some_of(list(skipped), _SKIPPED_SHOWN)
        message = "%s has %s that may be sound, left out: %s. As for %s, %s."
        log.warning(message, folder, count, names, first, reason)
    if not files:
        cause = f"{folder} holds no audio files (.wav, .flac, .ogg, .mp3, .m4a and the like)."
        remedy = "Give a folder of <speaker>/<file>, a Kaldi data directory or a manifest file."
        raise UserError(cause, remedy, path=folder, code="not_enough_data")
    return files


def _is_recording(path: str) -> bool:
    """Whether a file is audio. Raises UnusableAudio if it may be, but has to be skipped."""
    suffix = suffix_of(path)
    if path.rpartition(os.sep)[2].startswith("."):
        if suffix in _SOUND_SUFFIXES:
            raise UnusableAudio(path, "unreadable", "it is hidden; take the dot off its name")
        return False
    if suffix in _SOUND_SUFFIXES and suffix not in kinds.SHARED_WITH_TEXT:
        return True  # Even if it is damaged, so that it is rejected by name.
    magic = first_bytes(path)
    if kinds.has_header(magic):
        return True
    if not magic or suffix in kinds.NOT_SOUND or kinds.is_text(magic):
        return False
    if suffix not in _SOUND_SUFFIXES:
        probe(path, until=0)
    return True


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, str]]:
    """Yields each file's relative and absolute path. Follows links, unless they lead back up."""
    real = folder.resolve()
    if real in above:
        return
    with os.scandir(folder) as listing:
        # macOS puts a file's attributes beside it, under its name with this prefix.
        entries = [entry for entry in listing if not entry.name.startswith("._")]
    for entry in entries:
        if not entry.is_dir():
            yield prefix + entry.name, entry.path
        elif not entry.name.startswith("."):
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})


def _printable(name: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8, since ids are written as UTF-8."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")
