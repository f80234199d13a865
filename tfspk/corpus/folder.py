"""A folder of audio, laid out as `<speaker>/<session>/**/<file>`, or one audio file."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfspk.base.errors import UserError, some_of
from tfspk.corpus.clips import Clip, index_clips
from tfspk.corpus.table import Corpus, Options

log = logging.getLogger(__name__)

AUDIO_EXTENSIONS = (
    *(".wav", ".wave", ".w64", ".rf64", ".bwf", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf"),
    *(".flac", ".ape", ".wv", ".sph", ".nist", ".wv1", ".wv2", ".ogg", ".oga", ".opus", ".mp2"),
    *(".mp3", ".m4a", ".m4b", ".mp4", ".aac", ".3gp", ".amr", ".wma", ".webm", ".mka"),
)
# Folders that group speakers: parts of a data set, TIMIT's dialect regions, and the sexes.
_GROUP = re.compile(
    r"(.*[-_ ])?(train|test|dev|eval|valid|val)(ing|ation|uation|elopment)?([-_ ].*|\d*)"
    r"|data|wavs?\d*|audios?|aac|flac|clips|speakers|recordings|dr[1-8]|(fe)?male|(wo)?men",
    re.IGNORECASE,
)
_SPEAKER = re.compile(r"(id|spk|speaker|actor)[-_ ]?\d+|[ps]\d{3,5}|[fm][a-z]{3}\d", re.IGNORECASE)


def is_audio_file(path: Path) -> bool:
    return path.name.lower().endswith(AUDIO_EXTENSIONS) and not path.is_dir()


def read_file(path: Path, options: Options) -> Corpus:
    if options.need_speakers:
        raise UserError(
            f"{path} is one recording, and speakers are needed. "
            "Give a folder with a sub-folder for each speaker, or a manifest."
        )
    return index_clips(str(path), [Clip(_printable(path.name), str(path.absolute()))], options)


def read_folder(folder: Path, options: Options) -> Corpus:
    files = audio_files(folder)
    loose = [name for name in files if "/" not in name]
    if loose and options.need_speakers:
        raise UserError(
            f"{folder} has {len(loose):,} audio file(s) without a speaker: {some_of(loose)}. "
            "Move each into a sub-folder named after its speaker, or give a manifest."
        )
    clips = []
    for name, path in files.items():
        speaker, session, *_ = [*name.split("/")[:-1], None, None]
        clips.append(Clip(name, path, speaker, session))
    _hint_at_depth(folder, clips)
    return index_clips(str(folder), clips, options)


def _hint_at_depth(folder: Path, clips: Sequence[Clip]) -> None:
    """A group of speakers and a speaker with sessions differ only in their folders' names."""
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
            *(folder, some_of(sorted(groups)), folder / largest),
        )


def open_sounds(folder: Path, sample_rate: int) -> Corpus:
    """Every audio file under a folder at any depth, unlabelled: noise, or room responses."""
    clips = [Clip(name, path) for name, path in audio_files(Path(folder).expanduser()).items()]
    return index_clips(str(folder), clips, Options(sample_rate, need_speakers=False))


def audio_files(folder: Path, *, deep: bool = True) -> dict[str, str]:
    """Each audio file's absolute path, by its path within the folder."""
    try:
        found = _walk(folder.absolute(), "", frozenset(), deep)
        files = {_printable(name): path for name, path in sorted(found)}
    except OSError as error:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.") from error
    if not files:
        raise UserError(
            f"{folder} holds no audio files (.wav, .flac, .ogg, .mp3, .m4a and the like). "
            "Give a folder of <speaker>/<file>, a Kaldi data directory or a manifest file."
        )
    return files


def _walk(
    folder: Path, prefix: str, above: frozenset[Path], deep: bool
) -> Iterator[tuple[str, str]]:
    """Follows links to folders, except those that lead back up."""
    real = folder.resolve()
    if real in above:
        return
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".")]
    for entry in entries:
        if entry.is_dir():
            if deep:
                yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real}, deep)
        elif entry.name.lower().endswith(AUDIO_EXTENSIONS):
            yield prefix + entry.name, entry.path


def _printable(name: str) -> str:
    """Ids get written as UTF-8, which a file name need not be."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")
