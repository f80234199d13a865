"""Fetching public corpora from OpenSLR: resumed when broken off, checked, then unpacked."""

import hashlib
import http.client
import logging
import re
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.base.files import locked, require_space, size_text
from tfspk.base.terminal import ProgressBar
from tfspk.preparation.catalogue import OPENSLR, Archive, Download
from tfspk.preparation.unpack import unpack

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60
_RANGE_NOT_SATISFIABLE = 416


def download(dataset: Download, folder: Path, mirror: str = OPENSLR) -> None:
    """Leaves the dataset unpacked in `folder`. What is already there is not fetched again.

    Args:
        mirror: The address under which the server keeps OpenSLR's numbered folders.
    """
    if urllib.parse.urlsplit(mirror).scheme not in ("http", "https"):
        raise UserError(f"The mirror '{mirror}' is not a web address. Give one like {OPENSLR}.")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, f"Another tfspk-prepare is writing to {folder}. Wait for it, or stop it."):
        for archive in dataset.archives:
            target = folder / archive.folder
            if target.exists():
                log.info("%s is already there. To fetch it again, move it away.", target)
                continue
            file = folder / Path(archive.path).name
            brought_by_user = file.exists()
            if brought_by_user:
                _verify(file, archive, "Move it away and run the command again.")
            else:
                file = _fetch_verified(f"{mirror.rstrip('/')}/{archive.path}", file, archive)
            unpack(file, archive.folder, target)
            if not brought_by_user:
                file.unlink()


def _fetch_verified(url: str, file: Path, archive: Archive) -> Path:
    partial = file.with_name(f"{file.name}.partial")
    while _fetch_more(url, partial):
        log.info("The connection broke at %s; resuming.", size_text(partial.stat().st_size))
    try:
        _verify(partial, archive, "It was deleted: run the command again, or try a --mirror.")
    except UserError:
        partial.unlink()
        raise
    return partial


def _fetch_more(url: str, partial: Path) -> bool:
    """Appends to `partial`. True if it grew but is incomplete, so that another try is worth it."""
    before = _size(partial)
    request = urllib.request.Request(url, headers={"Range": f"bytes={before}-"} if before else {})
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            _receive(response, partial, url)
    except urllib.error.HTTPError as error:
        error.close()
        if not (before and error.code == _RANGE_NOT_SATISFIABLE):  # Else nothing is left to fetch.
            raise UserError(
                f"{url} answered {error.code} {error.reason}. Try later, or another --mirror."
            ) from error
    except (
        urllib.error.URLError,
        http.client.HTTPException,
        ConnectionError,
        TimeoutError,
    ) as error:
        if _size(partial) > before:
            return True
        raise UserError(
            f"Cannot fetch {url}: {getattr(error, 'reason', error)}. "
            "Run the command again to resume, or try another --mirror."
        ) from error
    return False


def _receive(response: http.client.HTTPResponse, partial: Path, url: str) -> None:
    # A server that ignores the range sends everything, and then the file starts over.
    resumed = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
    done = int(resumed[1]) if resumed else 0
    if done > _size(partial):
        raise ConnectionError(f"it resumed at byte {done:,} instead of {_size(partial):,}")
    left = response.length
    if left is not None:
        require_space(partial.parent, left, f"Downloading {url}")
    total = done + (left or 0)
    log.info("Downloading %s%s", url, f" ({size_text(total)})" if left else "")
    with partial.open("ab") as file, ProgressBar("Downloading", total) as bar:
        file.truncate(done)
        while chunk := response.read1(_CHUNK_BYTES):
            done += file.write(chunk)
            bar.update(min(done, total), size_text(done))
    if done < total:
        raise ConnectionError(f"the connection closed at byte {done:,} of {total:,}")


def _verify(file: Path, archive: Archive, remedy: str) -> None:
    algorithm, expected = archive.checksum.split(":")
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with file.open("rb") as stream, ProgressBar("Checking", _size(file)) as bar:
        while chunk := stream.read(_CHUNK_BYTES):
            digest.update(chunk)
            bar.update(stream.tell())
    if digest.hexdigest() != expected:
        raise UserError(
            f"{file} has the {algorithm} checksum {digest.hexdigest()}, not {expected}. {remedy}"
        )


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0
