"""Diarizes files, and writes the results in the formats that the outputs' suffixes ask for."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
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
from tfspk.verification.model import LoadedModel

log = logging.getLogger(__name__)

FORMATS = ("rttm", "json", "srt", "vtt", "html")

_invalid = partial(UserError, code="invalid_argument")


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

    A file that cannot be used does not stop the others. The error is raised at the end.

    Args:
        audio: Audio or video files, parts such as "call.wav@1.5-4", or folders.
        output: Files that end in .rttm, .json, .srt, .vtt or .html, or a folder. Only an .rttm
            file or a folder takes several recordings.
        format: What to write in a folder, by those suffixes. The default is "rttm".
        overwrite: Replace files that are in that folder already.
        arguments: The keyword arguments of `Model.diarize`.
    """
    return OutputFiles(audio, output, format, overwrite).diarize(model, arguments)


class OutputFiles:
    """The recordings, and the files that their results go to."""

    def __init__(
        self,
        audio: File | Sequence[File],
        output: File | Sequence[File],
        format: str | Sequence[str],
        overwrite: bool,
    ) -> None:
        self._recordings, self._overwrite = _recordings_in(_listed(audio)), overwrite
        self._folders = [path for path in _listed(output) if path.is_dir() or not path.suffix]
        files = [path for path in _listed(output) if path not in self._folders]
        formats = [format] if isinstance(format, str) else list(format)
        _check_formats(formats, self._folders, files, len(self._recordings))
        self._formats = list(dict.fromkeys(formats)) or ["rttm"]
        # With several recordings, a file that the user named takes the turns of all of them.
        self._named, self._combined = (files, []) if len(self._recordings) == 1 else ([], files)

    def diarize(
        self,
        model: LoadedModel,
        arguments: DiarizingArguments,
        show: Callable[[Diarization], None] | None = None,
    ) -> list[Diarization]:
        """`show` is given each result as soon as it is known, and before anybody is enrolled."""
        self._check(arguments)
        diarizer, results, failed = Diarizer(model, arguments), [], []

        @contextmanager
        def writing(path: Path, conversation: Conversation, found: Diarization) -> Iterator[None]:
            """Writes the recording's files aside, and puts them in place if the block succeeds."""
            if show is not None:
                show(found)
            refuse_existing(self._in_folders(path), self._overwrite)  # They may be there by now.
            with ExitStack() as stack:
                for file in [*self._named, *self._in_folders(path)]:
                    kind = file.suffix.lower()[1:]
                    data = _text(kind, found, conversation).encode(errors="backslashreplace")
                    stack.enter_context(replacing(file, private=kind == "html")).write_bytes(data)
                yield

        for path in self._recordings:
            try:
                conversation = diarizer.open(path)
                results.append(diarizer.run(conversation, partial(writing, path, conversation)))
            except UserError as error:
                if len(self._recordings) == 1:
                    raise
                log.warning("%s", error)
                failed.append(str(path))
                continue
            talking = [f"{name} {clock(own)}" for name, own in results[-1].talking_seconds.items()]
            log.info("%s: %s.", path, ", ".join(talking) or "no speech")
        if results:
            for file in self._combined:
                write_text(file, "".join(map(rttm_text, results)))
        if failed:
            others = " The others are done." if results else ""
            raise UserError(f"{some_of(failed)} could not be used; see above.{others}")
        return results

    def _check(self, arguments: DiarizingArguments) -> None:
        """Refuses a file that is an input, cannot be written, or is not ours to replace."""
        if len(self._recordings) > 1 and (arguments.get("transcript") or arguments.get("enroll")):
            cause = "`transcript` and `enroll` belong to one recording."
            raise _invalid(cause, "Give just that one.")
        in_folders = [file for path in self._recordings for file in self._in_folders(path)]
        gallery = arguments.get("gallery")
        files = {
            **arguments,
            "gallery": gallery if isinstance(gallery, str | PathLike | None) else gallery.path,
            "audio": [file_and_part(path)[0] for path in self._recordings],
            "output": [*self._named, *self._combined, *in_folders],
        }
        check_outputs(files, "output")
        refuse_existing(in_folders, self._overwrite)

    def _in_folders(self, path: Path) -> list[Path]:
        """The outputs that are named after this recording."""
        name = recording_name(path)
        files = [folder / f"{name}.{kind}" for folder in self._folders for kind in self._formats]
        return [file for file in files if file not in self._named]


def _text(kind: str, found: Diarization, conversation: Conversation) -> str:
    if kind == "html":
        sound = conversation.waveform
        return timeline_page(found, as_mp3(sound.read, len(sound), RATE))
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
            top, files = source.absolute(), audio_files(source).values()
            recordings += [source / Path(file).relative_to(top) for file in files]
        else:
            recordings.append(source)
    names = {path: "_".join(recording_name(path).split()) for path in recordings}
    counts = Counter(names.values())
    if clashing := [str(path) for path, name in names.items() if counts[name] > 1]:
        cause = f"{some_of(clashing)} would get one name in the output."
        raise _invalid(cause, "Rename them, or run them apart into different folders.")
    return list(names)


def _check_formats(formats: list[str], folders: list[Path], files: list[Path], count: int) -> None:
    if unknown := [kind for kind in formats if kind not in FORMATS]:
        raise _invalid(f"`format` is '{unknown[0]}'.", f"Choose from {', '.join(FORMATS)}.")
    if formats and not folders:
        raise _invalid("`format` is for a folder as `output`. A file's suffix says its format.")
    for file in files:
        if file.suffix.lower()[1:] not in FORMATS:
            wanted = "a folder, or end in one of " + ", ".join(f".{kind}" for kind in FORMATS)
            raise _invalid(f"`output={file}` must be {wanted}.", path=file)
        if count > 1 and file.suffix.lower() != ".rttm":
            remedy = "Give a folder as `output`, and `format`."
            raise _invalid(f"{file} holds one recording.", remedy, path=file)
