"""Unpacking an archive so that it can only create plain files, and only where it was asked to."""

import gzip
import logging
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from tfspk.base.errors import UserError
from tfspk.base.files import require_space
from tfspk.base.terminal import ProgressBar

log = logging.getLogger(__name__)

_Member = tuple[str, int, IO[bytes]]  # Name, size in bytes, content.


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
            raise UserError(f"{archive} holds no folder '{folder}'. Try another --mirror.")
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


def _tar_files(file: IO[bytes], archive: Path) -> Iterator[_Member]:
    with tarfile.open(fileobj=file) as tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name, member.size, content
            elif not member.isdir():
                raise _unsafe(archive, member.name, "is a link or a device")


def _zip_files(file: IO[bytes], archive: Path) -> Iterator[_Member]:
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
        "Delete it and try another --mirror."
    )
