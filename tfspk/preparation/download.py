"""Fetching public corpora from OpenSLR: resumed when broken off, checked, then unpacked safely."""

import gzip
import logging
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from http import HTTPStatus
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import urlsplit

from tfspk.base.errors import UserError, did_you_mean
from tfspk.base.files import locked, require_space, size_text, write_failures_named
from tfspk.base.remote import destination_url
from tfspk.base.terminal import ProgressBar

log = logging.getLogger(__name__)

OPENSLR = "https://www.openslr.org/resources"
_CHUNK_BYTES = 1 << 16
_TIMEOUT_SECONDS = 60

_ArchivedFile = tuple[str, int, IO[bytes]]  # Name, size in bytes, content.


@dataclass(frozen=True)
class CorpusArchive:
    path: str  # Below the mirror's address.
    checksum: str  # As "algorithm:digest".
    folder: str  # The folder inside it that holds the data.


@dataclass(frozen=True)
class Download:
    archives: tuple[CorpusArchive, ...]
    uses: Mapping[str, str]  # Folders, by the argument or parameter of training that takes each.


DOWNLOADS = {
    "mini-librispeech": Download(
        archives=(
            CorpusArchive(
                "31/train-clean-5.tar.gz",
                "md5:5df7d4e78065366204ca6845bb08f490",
                "LibriSpeech/train-clean-5",
            ),
            CorpusArchive(
                "31/dev-clean-2.tar.gz",
                "md5:6d7ab67ac6a1d2c993d050e16d61080d",
                "LibriSpeech/dev-clean-2",
            ),
        ),
        uses={"data": "LibriSpeech/train-clean-5", "valid": "LibriSpeech/dev-clean-2"},
    ),
    "librispeech-clean-100": Download(
        archives=(
            CorpusArchive(
                "12/train-clean-100.tar.gz",
                "sha256:d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
                "LibriSpeech/train-clean-100",
            ),
        ),
        uses={"data": "LibriSpeech/train-clean-100"},
    ),
    "musan": Download(
        archives=(
            CorpusArchive("17/musan.tar.gz", "md5:0c472d4fc0c5141eca47ad1ffeb2a7df", "musan"),
        ),
        uses={
            "augment.noise": "musan/noise",
            "augment.music": "musan/music",
            "augment.babble": "musan/speech",
        },
    ),
    "rirs": Download(
        archives=(
            CorpusArchive(
                "28/rirs_noises.zip", "md5:e6f48e257286e05de56413b4779d8ffb", "RIRS_NOISES"
            ),
        ),
        uses={"augment.rooms": "RIRS_NOISES/simulated_rirs"},
    ),
}


def download(name: str, out: str | PathLike[str], *, mirror: str = OPENSLR) -> dict[str, Path]:
    """Leaves a corpus of `DOWNLOADS` unpacked in `out`. What is there is not fetched again.

    Returns its folders, by the argument or parameter of training that takes each: "data",
    "augment.noise" and so on.

    Args:
        mirror: The address under which the server keeps OpenSLR's numbered folders.
    """
    if name not in DOWNLOADS:
        raise UserError(f"There is no corpus '{name}' to fetch. {did_you_mean(name, DOWNLOADS)}")
    if urlsplit(mirror).scheme not in ("http", "https"):
        raise UserError(f"The mirror '{mirror}' is not a web address. Give one like {OPENSLR}.")
    if url := destination_url(out):
        raise UserError(f"Only TFRecords can be read from {url}. Give a local folder.")
    folder = Path(out).expanduser()
    with write_failures_named(folder, folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder, f"Another tfspk-prepare is writing to {folder}. Wait for it."):
            for archive in DOWNLOADS[name].archives:
                _provide(archive, folder, f"{mirror.rstrip('/')}/{archive.path}")
    return {use: folder / part for use, part in DOWNLOADS[name].uses.items()}


def _provide(archive: CorpusArchive, folder: Path, url: str) -> None:
    # Slow to import, and the command's help lists `DOWNLOADS`.
    import pooch  # type: ignore[import-untyped]

    target, file = folder / archive.folder, folder / Path(archive.path).name
    if target.exists():
        log.info("%s is already there. To fetch it again, move it away.", target)
        return
    if is_ours := not file.exists():
        file = file.with_name(f"{file.name}.partial")
        while _fetch_more(pooch.HTTPDownloader, url, file):
            log.info("The connection broke at %s; resuming.", size_text(file.stat().st_size))
    log.info("Checking %s", file)
    algorithm, expected = archive.checksum.split(":")
    if (found := pooch.file_hash(file, algorithm)) != expected:
        remedy = "Move it away and run the command again."
        if is_ours:
            file.unlink()
            remedy = "It was deleted: run the command again, or try another `mirror`."
        raise UserError(f"{file} has the {algorithm} checksum {found}, not {expected}. {remedy}")
    unpack(file, archive.folder, target)
    if is_ours:
        file.unlink()


def _fetch_more(downloader: Any, url: str, partial: Path) -> bool:
    """Appends to `partial`. True if it grew but is incomplete, so that another try is worth it."""
    with partial.open("ab") as file, ExitStack() as stack:
        before = file.tell()
        headers = {"Accept-Encoding": "identity", "Range": f"bytes={before}-" if before else None}

        def begin(response: Any, **_: Any) -> None:
            if response.status_code == HTTPStatus.OK:  # The whole file, whatever was asked for.
                file.truncate(file.seek(0))
            elif response.status_code != HTTPStatus.PARTIAL_CONTENT:
                return
            left = int(response.headers.get("Content-Length", 0))
            require_space(partial.parent, left, f"Downloading {url}")
            log.info("Downloading %s", url)
            progress.bar = stack.enter_context(ProgressBar("Downloading", file.tell() + left))

        progress = _DownloadBar(file)
        options = {"headers": headers, "hooks": {"response": begin}, "timeout": _TIMEOUT_SECONDS}
        try:
            downloader(chunk_size=_CHUNK_BYTES, **options)(url, progress, None)
        except OSError as error:
            if not hasattr(error, "response"):  # The disk's fault, not the network's.
                raise
            if (answer := error.response) is None:
                if file.tell() > before:
                    return True
                raise UserError(
                    f"Cannot fetch {url} beyond byte {file.tell():,} ({type(error).__name__}). "
                    "Run the command again to resume, or try another `mirror`."
                ) from error
            answer.close()
            if answer.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # Nothing is left.
                raise UserError(
                    f"{url} answered {answer.status_code} {answer.reason}. "
                    "Try later, or another `mirror`."
                ) from error
    return False


@dataclass
class _DownloadBar:
    """A file that shows how much it holds."""

    file: IO[bytes]
    bar: ProgressBar | None = None

    def write(self, chunk: bytes) -> None:
        self.file.write(chunk)
        if self.bar:
            self.bar.update(self.file.tell(), size_text(self.file.tell()))

    def flush(self) -> None:
        self.file.flush()


def unpack(archive: Path, folder: str, target: Path) -> None:
    """Makes `target` from `folder` in a zip or tar file, whole or not at all.

    Files that the archive keeps beside that folder, such as its licence, go beside `target`
    unless something of their name is there.
    """
    log.info("Unpacking into %s", target)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.unpacking")
    shutil.rmtree(scratch, ignore_errors=True)  # What a killed run left.
    try:
        _extract(archive, scratch)
        unpacked = scratch / folder
        if not unpacked.is_dir():
            raise UserError(f"{archive} holds no folder '{folder}'. Try another `mirror`.")
        for beside in unpacked.parent.iterdir():
            if beside.is_file() and not (target.parent / beside.name).exists():
                beside.rename(target.parent / beside.name)
        unpacked.rename(target)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UserError(f"{archive} is damaged: {error}. Delete it and fetch it again.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _extract(archive: Path, scratch: Path) -> None:
    with archive.open("rb") as file, ProgressBar("Unpacking", archive.stat().st_size) as bar:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        for name, size, content in (_zip_files if is_zip else _tar_files)(file, archive):
            inside = PurePosixPath(name)
            if inside.is_absolute() or ".." in inside.parts or not inside.parts:
                raise _unsafe(archive, name, "lies outside its folder")
            path = scratch / inside
            path.parent.mkdir(parents=True, exist_ok=True)
            require_space(scratch, size, f"Unpacking {name}")
            with path.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            bar.update(file.tell())


def _tar_files(file: IO[bytes], archive: Path) -> Iterator[_ArchivedFile]:
    with tarfile.open(fileobj=file) as tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name, member.size, content
            elif not member.isdir():
                raise _unsafe(archive, member.name, "is a link or a device")


def _zip_files(file: IO[bytes], archive: Path) -> Iterator[_ArchivedFile]:
    with zipfile.ZipFile(file) as zipped:
        for member in zipped.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _unsafe(archive, member.filename, "is a link or a device")
            if not member.is_dir():
                with zipped.open(member) as content:
                    yield member.filename, member.file_size, content


def _unsafe(archive: Path, name: str, problem: str) -> UserError:
    return UserError(
        f"{archive} was not unpacked: its entry {name!r} {problem}. "
        "Delete it and try another `mirror`."
    )
