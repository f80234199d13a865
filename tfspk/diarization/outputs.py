"""Diarizes files, and writes the results in the formats that the outputs' suffixes ask for."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from os import PathLike
from pathlib import Path

from typing_extensions import Unpack

from tfspk.audio.playable import as_mp3
from tfspk.base.arguments import File
from tfspk.base.errors import UserError, some_of
from tfspk.base.files import check_outputs, refuse_existing, replacing, write_text
from tfspk.base.terminal import clock
from tfspk.corpus.folder import audio_files
from tfspk.diarization.conversation import Conversation, file_and_part, recording_name
from tfspk.diarization.diarize import Diarizer, DiarizingArguments
from tfspk.diarization.formats.rttm import rttm_text
from tfspk.diarization.formats.subtitles import srt_text, vtt_text
from tfspk.diarization.formats.timeline import timeline_page
from tfspk.diarization.segmentation import RATE
from tfspk.diarization.turns import Diarization
from tfspk.verification.gallery import Gallery
from tfspk.verification.model import LoadedModel

log = logging.getLogger(__name__)

FORMATS = ("rttm", "json", "srt", "vtt", "html")


def diarize(
    model: LoadedModel,
    audio: File | Sequence[File],
    output: File | Sequence[File] = (),
    *,
    format: str | Sequence[str] = (),
    overwrite: bool = False,
    **arguments: Unpack[DiarizingArguments],
) -> list[Diarization]:
    """Finds who spoke when in each recording, as `tfspk-diarize` does.

    A file that cannot be used stops no other, and is an error at the end.

    Args:
        audio: Audio or video files, parts such as "call.wav@1.5-4", or folders.
        output: Files that end in .rttm, .json, .srt, .vtt or .html, or a folder. Only an .rttm
            file or a folder takes several recordings.
        format: What to write in a folder, by those suffixes. The default is "rttm".
        overwrite: Replace files that are in that folder already.
        arguments: Those of `Model.diarize`.
    """
    return diarize_into(OutputFiles(audio, output, format, overwrite), model, arguments)


class OutputFiles:
    """The recordings, and the files that their results go to.

    Attributes:
        combined: The RTTM files that take the turns of several recordings.
    """

    def __init__(
        self,
        audio: File | Sequence[File],
        output: File | Sequence[File],
        format: str | Sequence[str],
        overwrite: bool,
    ) -> None:
        self.recordings, self._overwrite = _recordings_in(_listed(audio)), overwrite
        paths = _listed(output)
        self._folders = [path for path in paths if path.is_dir() or not path.suffix]
        files = [path for path in paths if path not in self._folders]
        formats = [format] if isinstance(format, str) else list(format)
        _check_formats(formats, self._folders, files, len(self.recordings))
        self._formats = list(dict.fromkeys(formats)) or ["rttm"]
        self._named, self.combined = (files, []) if len(self.recordings) == 1 else ([], files)

    def check(self, arguments: DiarizingArguments) -> None:
        """Refuses a file that is an input, cannot be written, or is not ours to replace."""
        derived = [file for path in self.recordings for file in self._derived(path)]
        gallery = arguments.get("gallery")
        files = {
            **arguments,
            "gallery": gallery.path if isinstance(gallery, Gallery) else gallery,
            "audio": [file_and_part(path)[0] for path in self.recordings],
            "output": [*self._named, *self.combined, *derived],
        }
        check_outputs(files, "output")
        refuse_existing(derived, self._overwrite)

    @contextmanager
    def writing(self, path: Path, recording: Conversation, found: Diarization) -> Iterator[None]:
        """Writes the recording's files in full, and puts them in place if the block succeeds."""
        derived = self._derived(path)
        refuse_existing(derived, self._overwrite)  # Another run may have written them meanwhile.
        with ExitStack() as stack:
            for file in [*self._named, *derived]:
                kind = file.suffix.lower()[1:]
                content = _text(kind, found, recording).encode(errors="backslashreplace")
                stack.enter_context(replacing(file, private=kind == "html")).write_bytes(content)
            yield

    def _derived(self, path: Path) -> list[Path]:
        name = recording_name(path)
        files = [folder / f"{name}.{kind}" for folder in self._folders for kind in self._formats]
        return [file for file in files if file not in self._named]


def diarize_into(
    outputs: OutputFiles,
    model: LoadedModel,
    arguments: DiarizingArguments,
    show: Callable[[Diarization], None] | None = None,
) -> list[Diarization]:
    """`show` is given each result as soon as it is known, and before anybody is enrolled."""
    if len(outputs.recordings) > 1 and (arguments.get("transcript") or arguments.get("enroll")):
        raise UserError("`transcript` and `enroll` belong to one recording. Give just that one.")
    outputs.check(arguments)
    diarizer, results, failed = Diarizer(model, arguments), [], []

    def writing(path: Path, recording: Conversation, found: Diarization) -> AbstractContextManager:
        if show is not None:
            show(found)
        return outputs.writing(path, recording, found)

    for path in outputs.recordings:
        try:
            recording = diarizer.open(path)
            results.append(diarizer.run(recording, partial(writing, path, recording)))
        except UserError as error:
            if len(outputs.recordings) == 1:
                raise
            log.warning("%s", error)
            failed.append(str(path))
            continue
        talking = [f"{name} {clock(own)}" for name, own in results[-1].talking_seconds.items()]
        log.info("%s: %s.", path, ", ".join(talking) or "no speech")
    if results:
        for file in outputs.combined:
            write_text(file, "".join(map(rttm_text, results)))
    if failed:
        others = " The others are done." if results else ""
        raise UserError(f"{some_of(failed)} could not be used; see above.{others}")
    return results


def _text(kind: str, found: Diarization, recording: Conversation) -> str:
    if kind == "html":
        return timeline_page(found, as_mp3(recording.waveform.read, len(recording.waveform), RATE))
    if kind == "json":
        return json.dumps(found.summary(), indent=1) + "\n"
    return {"rttm": rttm_text, "srt": srt_text, "vtt": vtt_text}[kind](found)


def _listed(paths: File | Sequence[File] | None) -> list[Path]:
    several = [paths] if isinstance(paths, str | PathLike) else paths or ()
    return list(dict.fromkeys(Path(path).expanduser() for path in several))


def _recordings_in(sources: list[Path]) -> list[Path]:
    recordings = []
    for source in sources:
        if source.is_dir():
            top = source.absolute()
            recordings += [
                source / Path(file).relative_to(top) for file in audio_files(source).values()
            ]
        else:
            recordings.append(source)
    names = {path: "_".join(recording_name(path).split()) for path in recordings}
    counts = Counter(names.values())
    if twins := [str(path) for path, name in names.items() if counts[name] > 1]:
        raise UserError(
            f"{some_of(twins)} would get one name in the output. Rename them, or run them apart "
            "into different folders."
        )
    return list(names)


def _check_formats(
    formats: list[str], folders: list[Path], files: list[Path], recordings: int
) -> None:
    if unknown := [kind for kind in formats if kind not in FORMATS]:
        raise UserError(f"`format` is '{unknown[0]}'. Choose from {', '.join(FORMATS)}.")
    if formats and not folders:
        raise UserError("`format` is for a folder as `output`. A file's suffix says its format.")
    for file in files:
        if file.suffix.lower()[1:] not in FORMATS:
            suffixes = ", ".join(f".{kind}" for kind in FORMATS)
            raise UserError(f"`output={file}` must be a folder, or end in one of {suffixes}.")
        if recordings > 1 and file.suffix.lower() != ".rttm":
            raise UserError(f"{file} holds one recording. Give a folder as `output`, and `format`.")
