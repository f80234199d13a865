"""Diarizes files, and writes the results in the formats that the outputs' suffixes ask for."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from typing_extensions import Unpack

from tfspk.base.errors import UserError, some_of
from tfspk.base.files import write_text
from tfspk.base.markup import write_page
from tfspk.base.terminal import clock
from tfspk.corpus.audio.playable import as_mp3
from tfspk.corpus.folder import AUDIO_EXTENSIONS
from tfspk.diarization.diarizer import Diarizer, DiarizingArguments
from tfspk.diarization.rttm import rttm_text
from tfspk.diarization.subtitles import srt_text, vtt_text
from tfspk.diarization.timeline import timeline_page
from tfspk.diarization.turns import Diarization
from tfspk.runtime.model import Model
from tfspk.scoring.score import File, check_outputs

log = logging.getLogger(__name__)

FORMATS = ("rttm", "json", "srt", "vtt", "html")
_VIDEO = (".mov", ".mkv", ".m4v", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".mts", ".m2ts")


def diarize(
    model: Model,
    audio: File | Sequence[File],
    output: File | Sequence[File] = (),
    *,
    format: str | Sequence[str] = (),
    **arguments: Unpack[DiarizingArguments],
) -> list[Diarization]:
    """Finds who spoke when in each recording, as `tfspk-diarize` does.

    A file that cannot be used stops no other, and is an error at the end.

    Args:
        audio: Audio or video files, or folders of them.
        output: Files that end in .rttm, .json, .srt, .vtt or .html, or a folder. Only an .rttm
            file or a folder takes several recordings.
        format: What to write in a folder, by those suffixes. The default is "rttm".
        arguments: Those of `Model.diarize`.
    """
    recordings = _recordings_in(_listed(audio))
    formats = [format] if isinstance(format, str) else list(format)
    targets = {
        path: _targets(path, _listed(output), formats, len(recordings)) for path in recordings
    }
    files = sorted({file for some in targets.values() for file in some})
    check_outputs({"audio": recordings, "output": files, **arguments}, "output")
    if len(recordings) > 1 and (arguments.get("transcript") or arguments.get("enroll")):
        raise UserError("`transcript` and `enroll` belong to one recording. Give just that one.")
    diarizer = Diarizer(model, arguments)
    results: dict[Path, Diarization] = {}
    failed = []
    for path in recordings:
        try:
            corpus = diarizer.open(path)
            results[path] = found = diarizer.run(corpus)
        except UserError as error:
            if len(recordings) == 1:
                raise
            log.warning("%s", error)
            failed.append(str(path))
            continue
        talking = [f"{name} {clock(own)}" for name, own in found.talking_seconds.items()]
        log.info("%s: %s.", path, ", ".join(talking) or "no speech")
        for file in targets[path]:
            kind = file.suffix.lower()
            if kind == ".html":
                mp3 = as_mp3(lambda *part: corpus.read(0, *part), corpus.lengths[0], diarizer.rate)  # noqa: B023
                write_page(file, timeline_page(found, mp3))
            elif kind == ".rttm":
                own = (each for other, each in results.items() if file in targets[other])
                write_text(file, "".join(map(rttm_text, own)))
            else:
                write_text(file, {".srt": srt_text, ".vtt": vtt_text, ".json": _json}[kind](found))
    if failed:
        raise UserError(f"{some_of(failed)} could not be used; see above. The others are done.")
    return list(results.values())


def _json(found: Diarization) -> str:
    return json.dumps(found.summary(), indent=1) + "\n"


def _listed(paths: File | Sequence[File] | None) -> list[Path]:
    several = [paths] if isinstance(paths, str | PathLike) else paths or ()
    return [Path(each).expanduser() for each in several]


def _recordings_in(sources: list[Path]) -> list[Path]:
    recordings = []
    for source in sources:
        inside = sorted(source.rglob("[!.]*")) if source.is_dir() else []
        inside = [each for each in inside if each.suffix.lower() in (*AUDIO_EXTENSIONS, *_VIDEO)]
        if source.is_dir() and not inside:
            raise UserError(f"{source} holds no audio or video file. Check the path.")
        recordings += inside or [source]
    recordings = list(dict.fromkeys(recordings))
    counts = Counter("_".join(each.stem.split()) for each in recordings)
    if twins := [str(x) for x in recordings if counts["_".join(x.stem.split())] > 1]:
        raise UserError(
            f"{some_of(twins)} would get one name in the output. Rename them, or run them apart."
        )
    return recordings


def _targets(recording: Path, outputs: list[Path], formats: list[str], count: int) -> list[Path]:
    if unknown := [each for each in formats if each not in FORMATS]:
        raise UserError(f"`format` is '{unknown[0]}'. Choose from {', '.join(FORMATS)}.")
    folders = [each for each in outputs if each.is_dir() or not each.suffix]
    if formats and not folders:
        raise UserError("`format` is for a folder as `output`. A file's suffix says its format.")
    files = [each for each in outputs if each not in folders]
    for file in files:
        if file.suffix.lower()[1:] not in FORMATS:
            raise UserError(f"`output={file}` must be a folder, or end in one of {FORMATS}.")
        if count > 1 and file.suffix.lower() != ".rttm":
            raise UserError(f"{file} holds one recording. Give a folder as `output`, and `format`.")
    names = [f"{recording.stem}.{kind}" for kind in formats or ["rttm"]]
    return files + [folder / name for folder in folders for name in names]
