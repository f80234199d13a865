"""Object stores, through TensorFlow's file systems. It is imported only for a path in one."""

import importlib
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError
from tfspk.base.extras import require_extra
from tfspk.base.leaving import leave_abruptly

_BUILT_IN = ("gs", "ram")  # ram:// is TensorFlow's store in memory, which the tests use.
_IN_THE_EXTRA = ("s3", "hdfs", "az")
# A Path keeps only one of the two slashes.
_URL = re.compile(rf"({'|'.join(_BUILT_IN + _IN_THE_EXTRA)})://?(.+)", re.DOTALL)
_REQUESTS_AT_ONCE = 16
# A reader takes these to mean that the files beside them are whole, so they are written last.
_COMPLETING = ("*.index", "checkpoint", "params.json", "prepared.json", "saved_model.pb")


def url_of(path: str | PathLike[str]) -> str | None:
    """None for a local path."""
    match = _URL.fullmatch(fspath(path))
    return None if match is None else f"{match[1]}://{match[2].rstrip('/')}"


def destination_url(path: str | PathLike[str]) -> str | None:
    """As `url_of`, but a mistyped scheme is refused: it would quietly become a local folder."""
    if (url := url_of(path)) is None and (other := re.match(r"(\w\w+):/", fspath(path))):
        known = ", ".join(f"{each}://" for each in ("gs", *_IN_THE_EXTRA))
        raise UserError(f"tfspk cannot write to {other[1]}://. Give a local path, or {known}.")
    return url


@contextmanager
def store_of(url: str) -> Iterator[Any]:
    """Yields `tf.io.gfile`, and words its errors."""
    if url.partition(":")[0] in _IN_THE_EXTRA:
        load_extra(url)
    tensorflow = importlib.import_module("tensorflow")
    try:
        yield tensorflow.io.gfile
    except tensorflow.errors.OpError as error:
        cause = (error.message.splitlines() or [type(error).__name__])[0][:200]
        raise UserError(
            f"Cannot use {url}: {cause}. Check the path, the credentials and the connection."
        ) from error


def list_files(url: str) -> dict[str, int]:
    """The size of each file under a folder, by its relative path. Empty if there is none."""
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


def _upload(path: Path, url: str) -> None:
    with store_of(url) as store:
        store.makedirs(url.rpartition("/")[0])
        store.copy(str(path), url, overwrite=True)


class Mirror:
    """A local folder that stands for a remote one. It lasts as long as this object.

    `path` does not exist until something is pulled. If `url` is a file, so is `path` then.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        scratch = tempfile.mkdtemp(prefix="tfspk-")
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        self.path = Path(scratch) / f"copy{Path(url).suffix}"
        self._in_store: dict[str, tuple[int, int] | None] = {}

    def in_store(self, text: str) -> str:
        """A path or a message, with the remote place named for the local one."""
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

    def push(self, replacing: bool = False) -> None:
        """Uploads what has changed here, and only then removes what is gone.

        With `replacing`, that includes files that were never pulled.
        """
        if self.path.is_file():
            _upload(self.path, self.url)
            return
        if replacing:
            self._in_store = dict.fromkeys(list_files(self.url))
        local = self._local_files()
        for name in sorted(local, key=_turn):
            if self._in_store.get(name) != local[name]:
                _upload(self.path / name, f"{self.url}/{name}")
                self._in_store[name] = local[name]
        with store_of(self.url) as store:
            for name in sorted(self._in_store.keys() - local, key=_turn, reverse=True):
                store.remove(f"{self.url}/{name}")
                del self._in_store[name]

    def _local_files(self) -> dict[str, tuple[int, int]]:
        files = [each for each in self.path.rglob("[!.]*") if each.is_file()]
        return {
            each.relative_to(self.path).as_posix(): (status.st_size, status.st_mtime_ns)
            for each, status in zip(files, map(Path.stat, files), strict=True)
        }


def _turn(name: str) -> tuple[int, int]:
    matches = [Path(name).match(pattern) for pattern in _COMPLETING]
    return matches.index(True) if any(matches) else -1, -name.count("/")


def _size_if_there(store: Any, url: str) -> int | None:
    try:
        return int(store.stat(url).length)
    except Exception:
        if store.exists(url):
            raise
        return None


def load_extra(needed_by: str) -> None:
    require_extra("io", needed_by, "tensorflow_io")
    importlib.import_module("tensorflow_io")
    leave_abruptly()  # Its S3 client aborts the process at exit.
