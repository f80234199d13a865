"""Object stores: their addresses, and local copies of their folders."""

import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError

_BUILT_IN = ("gs", "ram")  # ram:// is TensorFlow's store in memory, which the tests use.
SCHEMES_IN_THE_EXTRA = ("s3", "hdfs", "az")
# The second slash is optional, because pathlib turns gs://bucket into gs:/bucket.
_URL = re.compile(rf"({'|'.join(_BUILT_IN + SCHEMES_IN_THE_EXTRA)})://?(.+)", re.DOTALL)
_REQUESTS_AT_ONCE = 16
# A reader takes these to mean that the files beside them are whole, so they are written last.
_WRITTEN_LAST = ("*.index", "checkpoint", "params.json", "prepared.json", "saved_model.pb")

Store = Any  # `tf.io.gfile`, which this package may not import.
# Gives the store for a URL, and turns its errors into UserErrors. tfspk.framework sets this, since
# the stores' clients are part of TensorFlow.
connect: Callable[[str], AbstractContextManager[Store]]


def url_of(path: str | PathLike[str]) -> str | None:
    """The path as an object store's URL, or None if it is a local path."""
    match = _URL.fullmatch(fspath(path))
    return None if match is None else f"{match[1]}://{match[2].rstrip('/')}"


def destination_url(path: str | PathLike[str]) -> str | None:
    """As `url_of`, but a mistyped scheme is refused: it would quietly become a local folder."""
    url, scheme = url_of(path), re.match(r"(\w\w+):/", fspath(path))
    if url is None and scheme:
        known = ", ".join(f"{name}://" for name in ("gs", *SCHEMES_IN_THE_EXTRA))
        cause = f"tfspk cannot write to {scheme[1]}://."
        raise UserError(cause, f"Give a local path, or {known}.", code="unsupported")
    return url


def store_of(url: str) -> AbstractContextManager[Store]:
    return connect(url)  # noqa: F821 (Importing tfspk imports tfspk.framework, which sets it.)


def names_in(url: str) -> set[str]:
    """The names directly inside a folder. The set is empty if there is no such folder."""
    with store_of(url) as store:
        return {name.rstrip("/") for name in store.listdir(url)} if store.isdir(url) else set()


def list_files(url: str) -> dict[str, int]:
    """The size of each file under a folder in bytes, by its relative path."""
    with store_of(url) as store, ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        paths = [
            f"{folder.rstrip('/')}/{name}"
            for folder, _, names in (store.walk(url) if store.isdir(url) else ())
            for name in names
        ]
        sizes = pool.map(lambda path: _size_if_there(store, path), paths)
        found = {path[len(url) + 1 :]: size for path, size in zip(paths, sizes, strict=True)}
    # A name such as `../x` is an ordinary key in a store, and must not become a local path.
    return {
        name: size
        for name, size in found.items()
        if size is not None and not {"", ".."} & {*name.split("/")}
    }


def read_range(url: str, offset: int, size: int) -> bytes:
    with store_of(url) as store, store.GFile(url, "rb") as file:
        file.seek(offset)
        return bytes(file.read(size))


class Mirror:
    """A temporary local copy of a folder in an object store, which lasts as long as this object.

    `path` does not exist until something is pulled. If `url` is a file, so is `path` then.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        scratch = tempfile.mkdtemp(prefix="tfspk-")
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        self.path = Path(scratch) / f"copy{Path(url).suffix}"
        self._in_store: dict[str, tuple[int, int] | None] = {}

    def in_store(self, text: str) -> str:
        """A path or a message, with the URL written in place of the local copy's path."""
        return text.replace(str(self.path), self.url)

    def pull(self, wanted: Callable[[str], bool] = lambda name: True) -> dict[str, int]:
        """Makes the local folder a copy of the wanted files. Returns `list_files`."""
        listed = list_files(self.url)
        for name in self._local_files():
            (self.path / name).unlink()
        with store_of(self.url) as store:
            if not listed and store.exists(self.url) and not store.isdir(self.url):
                store.copy(self.url, str(self.path), overwrite=True)
            for name in filter(wanted, listed):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    store.copy(f"{self.url}/{name}", str(self.path / name))
                except Exception:
                    if store.exists(f"{self.url}/{name}") or name in list_files(self.url):
                        raise
                    return self.pull(wanted)  # A trainer has just replaced it with a newer one.
        self._in_store = dict(self._local_files())
        return listed

    def fetch(self, names: Iterable[str]) -> None:
        """Copies these files from the top of the folder, without listing the rest."""
        self.path.mkdir(exist_ok=True)
        with store_of(self.url) as store:
            for name in names:
                store.copy(f"{self.url}/{name}", str(self.path / name), overwrite=True)

    def push(self) -> None:
        """Uploads what has changed here, and only then removes what is gone."""
        self._upload_changes()
        self._remove_missing()

    def replace_in_store(self) -> None:
        """Puts this copy in place of all that is at `url`. A failed upload is undone."""
        earlier = Mirror(self.url)
        listed = earlier.pull()
        self._in_store = dict.fromkeys(listed)
        try:
            self._upload_changes()
        except BaseException as error:
            try:
                earlier._restore()
            except UserError:
                failure = getattr(error, "cause", str(error)) or "Interrupted."
                cause = f"{failure} Part of the upload may be left."
                remedy = f"Delete {self.url} before anything reads it."
                raise UserError(cause, remedy, path=self.url, code="cannot_write") from error
            raise
        self._remove_missing()

    def _restore(self) -> None:
        if self.path.exists():
            self._in_store = dict.fromkeys(list_files(self.url))
            self.push()
            return
        # Nothing was there before. Even an empty folder would be taken for a version of an export.
        with store_of(self.url) as store:
            if store.isdir(self.url):
                store.rmtree(self.url)
            elif store.exists(self.url):
                store.remove(self.url)

    def _upload_changes(self) -> None:
        if self.path.is_file():
            _upload(self.path, self.url)
        local = self._local_files()
        for name in sorted(local, key=_upload_order):
            if self._in_store.get(name) != local[name]:
                _upload(self.path / name, f"{self.url}/{name}")
                self._in_store[name] = local[name]

    def _remove_missing(self) -> None:
        gone = self._in_store.keys() - self._local_files()
        with store_of(self.url) as store:
            for name in sorted(gone, key=_upload_order, reverse=True):
                store.remove(f"{self.url}/{name}")
                del self._in_store[name]

    def _local_files(self) -> dict[str, tuple[int, int]]:
        """The size and modification time of each file that is not hidden, by its relative path."""
        statuses = {file: file.stat() for file in self.path.rglob("[!.]*") if file.is_file()}
        return {
            file.relative_to(self.path).as_posix(): (status.st_size, status.st_mtime_ns)
            for file, status in statuses.items()
        }


def _upload(path: Path, url: str) -> None:
    with store_of(url) as store:
        store.makedirs(url.rpartition("/")[0])
        store.copy(str(path), url, overwrite=True)


def _upload_order(name: str) -> tuple[int, int]:
    """Ordinary files come first, and then those of `_WRITTEN_LAST`. Deeper files come earlier."""
    ranks = (rank for rank, pattern in enumerate(_WRITTEN_LAST) if Path(name).match(pattern))
    return next(ranks, -1), -name.count("/")


def _size_if_there(store: Store, url: str) -> int | None:
    try:
        return int(store.stat(url).length)
    except Exception:
        if store.exists(url):
            raise
        return None
