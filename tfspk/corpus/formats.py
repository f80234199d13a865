"""Recognising a source's format by its content, and opening one or several as a Corpus."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from tfspk.audio.waveform import split_clip_id
from tfspk.base.errors import UserError, counted, did_you_mean
from tfspk.base.remote import url_of
from tfspk.base.text import read_text
from tfspk.corpus import folder, prepared
from tfspk.corpus.combine import SameNames, combine
from tfspk.corpus.kaldi import directory
from tfspk.corpus.kaldi.specifiers import Specifier, read_specified
from tfspk.corpus.manifests import delimited, json_lines, lhotse
from tfspk.corpus.originals import c2ae, dcase_machines, dcase_scenes, senot, spknet
from tfspk.corpus.rejects import Rejected, unreadable
from tfspk.corpus.table import Corpus, ReadOptions


def _read_json_lines(path: Path, options: ReadOptions) -> Corpus:
    text = read_text(path)
    read = lhotse.read_lhotse if lhotse.is_lhotse(path, text) else json_lines.read_nemo
    return read(path, text, options)


# Each format has a function that recognises a path, and one that reads it. The first format that
# recognises a path reads it, so the catch-alls come last.
_FORMATS: Sequence[tuple[Callable[[Path], bool], Callable[[Path, ReadOptions], Corpus]]] = (
    (prepared.is_prepared, lambda path, options: prepared.read_prepared(path, options.sample_rate)),
    (directory.is_kaldi, directory.read_kaldi),
    (folder.is_audio_file, folder.read_file),
    (senot.is_senot, senot.read_senot),
    (c2ae.is_c2ae, c2ae.read_c2ae),
    (spknet.is_spknet, spknet.read_spknet),
    (dcase_machines.is_machine_folder, dcase_machines.read_machine_folder),
    (dcase_scenes.is_scene_list, dcase_scenes.read_scene_list),
    (lhotse.is_lhotse_folder, lhotse.read_lhotse_folder),
    (json_lines.is_json_lines, _read_json_lines),
    (Path.is_file, delimited.read_delimited),
    (Path.is_dir, folder.read_folder),
)
# The fixed names that some formats give to their training and validation files.
_SPLITS = ((senot.TRAIN_FILE, senot.VALID_FILE), (spknet.TRAIN_LIST, spknet.VALID_LIST))


def open_corpus(
    sources: str | Path | Sequence[str | Path] | Specifier,
    *,
    sample_rate: int = 16000,
    weights: Sequence[float] | None = None,
    same_names: SameNames | None = None,
    allow_commands: bool = False,
    on_reject: Callable[[Rejected], None] | None = None,
    need_speakers: bool = True,
    prefer: Literal["features", "audio"] = "features",
    channels: int | None = 1,
    default_width: int = 128,
) -> Corpus:
    """Indexes one or several sources, each in any of the formats, as one corpus.

    Args:
        sample_rate: The rate in Hz that audio is converted to on reading.
        weights: For each source, how much more often than usual its rows are drawn in training.
        same_names: Whether a speaker name found in several sources is one person or several.
        allow_commands: Whether to run the shell commands that a listing gives in place of paths.
        on_reject: Called for each unusable utterance, which is then left out. Without it an
            unreadable or empty utterance is a UserError.
        need_speakers: If False, data that names no speakers opens with `labelled` False.
        prefer: What to read from a Kaldi directory that has both features and audio.
        channels: 1 averages the channels of audio, None keeps the data's own count, and another
            number requires that count. Data that is all mono stays mono either way, and mono
            files among stereo ones are doubled.
        default_width: The width of features whose files do not record it.
    """
    if same_names is not None and same_names not in get_args(SameNames):
        choices = did_you_mean(same_names, get_args(SameNames))
        raise UserError(f"`same_names` cannot be '{same_names}'.", choices, code="invalid_argument")
    options = ReadOptions(
        sample_rate, allow_commands, on_reject, need_speakers, prefer, channels, default_width
    )
    if isinstance(sources, Specifier):
        return read_specified(sources, options)
    paths = _checked_paths([sources] if isinstance(sources, str | os.PathLike) else list(sources))
    weights = [1.0] * len(paths) if weights is None else weights
    if len(weights) != len(paths) or not all(0 < weight < math.inf for weight in weights):
        cause = f"`weights` is {list(weights)} for {counted(len(paths), 'source')}."
        raise UserError(cause, "Give one number above 0 for each source.", code="invalid_argument")
    parts = []
    for path, weight in zip(paths, weights, strict=True):
        part = _open_one(path, options)
        parts.append(replace(part, weights=part.weights * float(weight)))
    return combine(parts, same_names)


def companion_validation(source: str | Path) -> Path | None:
    """The validation data that lies beside this training data, in the formats that have any."""
    path = Path(source).expanduser()
    try:
        for train_name, valid_name in _SPLITS:
            train = path / train_name if path.is_dir() else path
            valid = train.parent / valid_name
            if train.name == train_name and train.is_file() and valid.is_file():
                return valid
    except OSError as error:
        raise unreadable(path, error) from error
    return None


def _open_one(path: Path | str, options: ReadOptions) -> Corpus:
    if isinstance(path, str):
        return prepared.read_remote(path, options.sample_rate)
    try:
        read = next((read for recognises, read in _FORMATS if recognises(path)), None)
    except OSError as error:
        raise unreadable(path, error) from error
    if read is None:
        cause = f"{path} is neither a regular file nor a folder."
        raise UserError(cause, "Save the data to a file.", path=path, code="unreadable_file")
    corpus = read(path, options)
    if options.need_speakers and not corpus.labelled:
        raise UserError(f"{path} names no speakers.", "Give data that does.", path=path)
    return corpus


def _checked_paths(sources: Sequence[str | Path]) -> list[Path | str]:
    """Each local source as a Path that exists, and each URL as a string."""
    if not sources or "" in sources:
        remedy = "Name a folder of audio, a Kaldi directory or a manifest."
        raise UserError("No data was given.", remedy, code="invalid_argument")
    paths = [url_of(source) or Path(source).expanduser() for source in sources]
    seen = set()
    for path in (source for source in paths if isinstance(source, Path)):
        try:
            Path(split_clip_id(str(path))[0]).stat()
        except FileNotFoundError as error:
            cause = f"{path} does not exist."
            raise UserError(cause, "Check the path.", path=path, code="not_found") from error
        except OSError as error:
            raise unreadable(path, error) from error
        if path.resolve() in seen:
            remedy = "To draw it more often, use `weights`."
            raise UserError(f"{path} is given twice.", remedy, path=path, code="invalid_argument")
        seen.add(path.resolve())
    return paths
