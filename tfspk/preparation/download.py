"""Downloads public corpora from OpenSLR, resuming if need be, then checks and unpacks them."""

import gzip
import logging
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from http import HTTPStatus
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from tfspk.base.errors import UserError, did_you_mean
from tfspk.base.files import locked, require_space, size_text, write_failures_named
from tfspk.base.remote import destination_url
from tfspk.base.terminal import ProgressBar

log = logging.getLogger(__name__)

OPENSLR = "https://www.openslr.org/resources"
_CHUNK_BYTES = 1 << 16
_TIMEOUT_SECONDS = 60


class CorpusArchive(NamedTuple):
    path: str  # Below the mirror's address.
    checksum: str  # As "algorithm:digest".
    folder: str  # The folder inside the archive that holds the data.


class Download(NamedTuple):
    archives: tuple[CorpusArchive, ...]
    uses: Mapping[str, str]  # Folders, by the argument or parameter of training that takes them.


_LIBRISPEECH_HASHES = {
    "train-clean-5": "md5:5df7d4e78065366204ca6845bb08f490",
    "dev-clean-2": "md5:6d7ab67ac6a1d2c993d050e16d61080d",
    "dev-clean": "sha256:76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    "dev-other": "sha256:12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
    "train-clean-100": "sha256:d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
}


def _librispeech(number: int, **uses: str) -> Download:
    """The parts of LibriSpeech that `uses` names, from OpenSLR's folder of this number."""
    archives = tuple(
        CorpusArchive(f"{number}/{part}.tar.gz", _LIBRISPEECH_HASHES[part], f"LibriSpeech/{part}")
        for part in uses.values()
    )
    return Download(archives, {use: f"LibriSpeech/{part}" for use, part in uses.items()})


_MUSAN = CorpusArchive("17/musan.tar.gz", "md5:0c472d4fc0c5141eca47ad1ffeb2a7df", "musan")
_MUSAN_USES = {
    "augment.noise": "musan/noise",
    "augment.music": "musan/music",
    "augment.babble": "musan/speech",
}
_RIRS = CorpusArchive("28/rirs_noises.zip", "md5:e6f48e257286e05de56413b4779d8ffb", "RIRS_NOISES")
DOWNLOADS = {
    "mini-librispeech": _librispeech(31, data="train-clean-5", valid="dev-clean-2"),
    "librispeech-dev": _librispeech(12, data="dev-clean", valid="dev-other"),
    "librispeech-clean-100": _librispeech(12, data="train-clean-100"),
    "musan": Download((_MUSAN,), _MUSAN_USES),
    "rirs": Download((_RIRS,), {"augment.rooms": "RIRS_NOISES/simulated_rirs"}),
}


def download(name: str, out: str | PathLike[str], *, mirror: str = OPENSLR) -> dict[str, Path]:
    """Leaves a corpus of `DOWNLOADS` unpacked in `out`, fetching only what is not there yet.

    Returns its folders by the argument or parameter of training that takes them, such as "data" or
    "augment.noise". `mirror` is the address under which a server keeps OpenSLR's numbered folders.
    """
    if name not in DOWNLOADS:
        remedy = did_you_mean(name, DOWNLOADS)
        raise UserError(f"There is no corpus '{name}' to fetch.", remedy, code="invalid_argument")
    if urlsplit(mirror).scheme not in ("http", "https"):
        cause = f"The mirror '{mirror}' is not a web address."
        raise UserError(cause, f"Give one like {OPENSLR}.", code="invalid_argument")
    if url := destination_url(out):
        cause = f"Only TFRecords can be read from {url}."
        raise UserError(cause, "Give a local folder.", path=url, code="unsupported")
    folder = Path(out).expanduser()
    with write_failures_named(folder, folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder, f"Another tfspk-prepare is writing to {folder}.", "Wait for it."):
            for archive in DOWNLOADS[name].archives:
                _provide(archive, folder, f"{mirror.rstrip('/')}/{archive.path}")
    return {use: folder / part for use, part in DOWNLOADS[name].uses.items()}


def _provide(archive: CorpusArchive, folder: Path, url: str) -> None:
    # pooch is slow to import, and the command imports this module even to print its help.
    import pooch  # type: ignore[import-untyped]

    target, file = folder / archive.folder, folder / Path(archive.path).name
    if target.exists():
        log.info("%s is already there. To fetch it again, move it away.", target)
        return
    is_ours = not file.exists()  # An archive that the user put there is never deleted.
    if is_ours:
        file = file.with_name(f"{file.name}.partial")
        while _fetch_more(pooch.HTTPDownloader, url, file):
            log.info("The connection broke at %s; resuming.", size_text(file.stat().st_size))
    log.info("Checking %s", file)
    algorithm, expected = archive.checksum.split(":")
    found = pooch.file_hash(file, algorithm)
    if found != expected:
        remedy = "Move it away and run the command again."
        if is_ours:
            file.unlink()
            remedy = "It was deleted: run the command again, or try another `mirror`."
        raise _failed(file, f"has the {algorithm} checksum {found}, not {expected}", remedy)
    unpack(file, archive.folder, target)
    if is_ours:
        file.unlink()


def _fetch_more(downloader: Any, url: str, partial: Path) -> bool:
    """Appends to `partial`. Returns True if it grew but is incomplete, so a retry may help."""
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
            answer = error.response
            if answer is None:
                if file.tell() > before:
                    return True
                cause = f"Cannot fetch {url} beyond byte {file.tell():,} ({type(error).__name__})."
                remedy = "Run the command again to resume, or try another `mirror`."
                raise UserError(cause, remedy, code="download_failed") from error
            answer.close()
            if answer.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # Nothing is left.
                problem = f"answered {answer.status_code} {answer.reason}"
                raise _failed(url, problem, "Try later, or another `mirror`.") from error
    return False


@dataclass
class _DownloadBar:
    """Passes writes on to a file, and shows the file's size on a progress bar."""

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
            raise _failed(archive, f"holds no folder '{folder}'", "Try another `mirror`.")
        for beside in unpacked.parent.iterdir():
            if beside.is_file() and not (target.parent / beside.name).exists():
                beside.rename(target.parent / beside.name)
        unpacked.rename(target)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise _failed(archive, f"is damaged: {error}", "Delete it and fetch it again.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _extract(archive: Path, scratch: Path) -> None:
    """Extracts plain files. pooch's `Untar` would not do: before Python 3.12 it filters nothing."""
    scratch.mkdir()
    with archive.open("rb") as file, ProgressBar("Unpacking", archive.stat().st_size) as bar:

        def check(name: str, size: int, is_plain: bool) -> None:
            # The libraries would quietly rename some of these entries, and accept some links.
            parts = PurePosixPath(name).parts
            if name.startswith("/") or ".." in parts or not is_plain:
                problem = "lies outside its folder" if is_plain else "is a link or a device"
                remedy = "Delete it and try another `mirror`."
                raise _failed(archive, f"was not unpacked: its entry {name!r} {problem}", remedy)
            require_space(scratch, size, f"Unpacking {name}")
            bar.update(file.tell())

        if file.peek(2).startswith(b"PK"):
            with zipfile.ZipFile(file) as zipped:
                for entry in zipped.infolist():
                    is_link = stat.S_ISLNK(entry.external_attr >> 16)
                    check(entry.filename, entry.file_size, not is_link)
                    zipped.extract(entry, scratch)
            return
        with tarfile.open(fileobj=file) as tar:
            # Python has had this filter since 3.10.12 and 3.11.4.
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            for member in tar:
                if not member.isdir():
                    check(member.name, member.size, member.isfile())
                    tar.extract(member, scratch, set_attrs=False)


def _failed(source: Path | str, problem: str, remedy: str) -> UserError:
    return UserError(f"{source} {problem}.", remedy, path=source, code="download_failed")
