"""The folders of DCASE 2020 task 2, where a file's name gives its machine and its condition."""

import logging
import re
from pathlib import Path

from tfspk.base.errors import UserError, some_of
from tfspk.corpus.clips import ListedUtterance, index_clips
from tfspk.corpus.folder import audio_files, is_audio_file, read_folder
from tfspk.corpus.table import Corpus, ReadOptions

log = logging.getLogger(__name__)

# The evaluation set's test clips do not tell their condition: id_01_00000000.wav.
_FILE_NAME = re.compile(r"(?:normal_|anomaly_|(?=id_\d\d_\d{8}\.))id_(\d{1,9})_", re.I | re.ASCII)
_CONDITION = re.compile(r"(?<![a-z])(normal|anomaly)(?![a-z])")


def machine_label(number: str) -> str:
    return f"id_{int(number):02d}"


def is_anomalous(utterance_id: str) -> bool:
    """Whether the file's name has the word 'anomaly', and no 'normal' before it.

    Its folders do not count: a whole data set may lie under one called `anomaly_detection`.
    """
    condition = _CONDITION.search(re.split(r"[/\\]", utterance_id)[-1].lower())
    return condition is not None and condition[1] == "anomaly"


def is_machine_folder(path: Path) -> bool:
    return _holds_clips(path) or _holds_clips(path / "train") or bool(_machine_types(path))


def read_machine_folder(path: Path, options: ReadOptions) -> Corpus:
    """Reads a folder of clips, or the `train` folder of a machine type."""
    if types := _machine_types(path):
        cause = f"{path} holds machine types with their test clips: {some_of(types)}."
        example = path / types[0]
        raise UserError(cause, f"Give the folder of one type, such as {example}.", path=path)
    if not _holds_clips(path):
        path = path / "train"
        log.info("Reading the clips in %s.", path)
    clips, strays = [], []
    for name, location in audio_files(path).items():
        if found := _FILE_NAME.match(name.rpartition("/")[2]):
            clips.append(ListedUtterance(name, location, machine_label(found[1])))
        else:
            strays.append(name)
    if not strays:
        return index_clips(str(path), clips, options)
    if options.need_speakers:
        cause = f"{path} has audio files that name no machine: {some_of(strays)}."
        remedy = "Rename each like normal_id_00_00000000.wav, or move it away."
        raise UserError(cause, remedy, path=path)
    return read_folder(path, options)


def _holds_clips(folder: Path) -> bool:
    return folder.is_dir() and any(
        _FILE_NAME.match(file.name) and is_audio_file(file) for file in folder.iterdir()
    )


def _machine_types(folder: Path) -> list[str]:
    tests = folder.glob("*/test") if folder.is_dir() else ()
    return sorted(test.parent.name for test in tests if _holds_clips(test.with_name("train")))
