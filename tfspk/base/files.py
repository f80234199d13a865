"""Writing files and folders so that a reader never sees half of one, and locking them."""

import errno
import json
import os
import re
import shutil
import stat
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import filelock

from tfspk.base.errors import UserError, some_of
from tfspk.base.remote import Mirror, destination_url, store_of, url_of
from tfspk.base.text import read_text

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700

_NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_NOT_FILES = ("backend", "enrol_by", "by")  # Arguments whose values are words, not paths.
_CROWDED = 200  # Entries in a folder.
_hidden_in_crowded: dict[Path, list[str]] = {}
_held_back: ContextVar[ExitStack | None] = ContextVar("held_back", default=None)


def check_outputs(arguments: Mapping[str, object], *outputs: str) -> None:
    """Refuses an output that is a folder, that another argument names, or that cannot be written.

    Args:
        arguments: A function's arguments by name. Paths, and lists of them, are looked at.
        outputs: The names of those that are files to write.
    """
    paths = [
        (name, Path(item).expanduser())
        for name, value in arguments.items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if isinstance(item, str | os.PathLike) and name not in _NOT_FILES
    ]
    written = [(name, path) for name, path in paths if name in outputs]
    uses = Counter(_identity(path) for _, path in paths)
    for name, path in written:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where we may not look.)
            raise UserError(f"`{name}={path}` is a folder. Name a file.")
        if uses[_identity(path)] > 1:
            raise UserError(f"`{name}` would overwrite {path}, which is in use. Name another file.")
    check_writable(*(path for _, path in written))


def _identity(path: Path) -> object:
    """Equal for two names of one file, also on a file system that ignores case."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def refuse_existing(derived: Iterable[Path], overwrite: bool = False) -> None:
    """Refuses, unless `overwrite`, to replace files whose names tfspk chose, not the user."""
    if overwrite or not (taken := [str(url_of(path) or path) for path in derived if _exists(path)]):
        return
    verb, them = ("exists", "it") if len(taken) == 1 else ("exist", "them")
    raise UserError(
        f"{some_of(taken)} already {verb}. Write somewhere else, or give `overwrite=True` to "
        f"replace {them}."
    )


def _exists(path: Path) -> bool:
    if url := url_of(path):
        with store_of(url) as store:
            return store.exists(url)
    return os.path.lexists(path)


def check_writable(*paths: Path) -> None:
    """Refuses files that could not be written, or folders that could not be filled.

    It leaves nothing behind, not even a missing parent. Object stores are not tried.
    """
    tried = set()
    for path in paths:
        if destination_url(path) or _is_device(path):
            continue
        target = Path(os.path.realpath(path))
        start = target if os.path.isdir(target) else target.parent  # noqa: PTH112
        folder = next(filter(os.path.lexists, [start, *start.parents]))
        if folder in tried:
            continue
        tried.add(folder)
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            cause = error.strerror if folder.is_dir() else f"{folder} is not a folder"
            raise UserError(
                f"Cannot write {path}: {cause}. Choose a place that you may write to."
            ) from error


def _is_device(path: Path) -> bool:
    """Or a pipe, such as /dev/stdout."""
    return os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110


def make_private_folder(path: Path) -> None:
    """Makes a folder that only its owner can enter. One that exists keeps its permissions."""
    path.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)


def make_private(folder: Path) -> None:
    """Leaves a folder that tfspk has filled, and all that it holds, to its owner alone."""
    for path in [folder, *folder.rglob("*")]:
        if not path.is_symlink():
            with suppress(OSError):  # FAT and some mounts have no permissions.
                path.chmod(PRIVATE_FOLDER if path.is_dir() else PRIVATE_FILE)


@contextmanager
def locked(path: Path, refusal: str, *, required: bool = True) -> Iterator[None]:
    """Locks a folder, or a file that is made if need be. Raises `refusal` if another holds it.

    The system releases the lock even if the process is killed. Some network file systems cannot
    lock, which is an error too if the lock is `required`.
    """
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            if not filelock.lock_descriptor(descriptor, blocking=False):
                raise UserError(refusal)
        except OSError as error:
            if required:
                raise UserError(
                    f"Cannot lock {path}: {error.strerror or error}. Without a lock, two processes "
                    "could write there at once. Choose a place on a file system that has locks."
                ) from error
        yield
    finally:
        os.close(descriptor)


@contextmanager
def write_failures_named(name: str | Path, folder: Path) -> Iterator[None]:
    """Turns a failure to write in `folder` into a UserError about `name`, the user's own path."""
    try:
        yield
    except Exception as error:
        # By its words: TensorFlow and other libraries report a full disk in classes of their own.
        cause = next((words for words in _NO_ROOM if words in str(error)), None)
        if cause or (isinstance(error, OSError) and error.errno is None and _is_full(folder)):
            raise UserError(
                f"Cannot write {name}: {cause or _NO_ROOM[0]}. "
                "Make room, or choose a place on another disk."
            ) from error
        if isinstance(error, OSError) and error.strerror and _is_about(error, folder):
            raise UserError(
                f"Cannot write {name}: {error.strerror}. Choose a place that you may write to."
            ) from error
        raise


def size_text(size: float) -> str:
    """A number of bytes as '550 MB' or '1.2 GB'."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):  # noqa: B007 (The last unit reached is used.)
        if size < 999.5:
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def require_space(folder: Path, needed: int, action: str) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"{action} needs {size_text(needed)}, and {folder} has {size_text(free)} free. "
            "Make room and run the command again, or choose a folder on another disk."
        )


def _is_full(folder: Path) -> bool:
    """NumPy says only how many items it wrote."""
    return folder.exists() and shutil.disk_usage(folder).free < 1 << 20


def _is_about(error: OSError, folder: Path) -> bool:
    if not isinstance(error.filename, str | os.PathLike):
        return False
    failed, folder = Path(error.filename).absolute(), folder.absolute()
    return failed.is_relative_to(folder) or folder.is_relative_to(failed)


@contextmanager
def all_or_none() -> Iterator[None]:
    """The files that the block writes with `replacing` take their places only if it succeeds."""
    with ExitStack() as stack:
        token = _held_back.set(stack)
        try:
            yield
        finally:
            _held_back.reset(token)


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a scratch path to fill with a file or folder, which then takes `path`'s place.

    If the block fails, whatever was at `path` stays. What a killed writer of `path` left is
    cleared first. A file or folder that is replaced passes on its permissions.

    Args:
        private: The file holds voices or voiceprints, so a new one is for its owner alone.
    """
    with ExitStack() as own:
        yield (_held_back.get() or own).enter_context(_replacing(path, private))


@contextmanager
def _replacing(path: Path, private: bool) -> Iterator[Path]:
    if url := destination_url(path):
        mirror = Mirror(url)
        with write_failures_named(f"the copy of {url} in {mirror.path.parents[1]}", mirror.path):
            yield mirror.path
        mirror.replace_in_store()
        return
    if _is_device(path):
        with write_failures_named(path, path):
            yield path
        return
    target = path.resolve()  # A link stays a link.
    writer = _Writer(target, threading.get_native_id())  # On Linux, the main thread's is the PID.
    with write_failures_named(path, writer.scratch), write_failures_named(path, writer.lock):
        target.parent.mkdir(parents=True, exist_ok=True)
        _clear_dead_writers(target)
        with writer.claimed(lock_required=False):  # No other writer has its scratch path.
            if private or (target.is_file() and not target.stat().st_mode & stat.S_IROTH):
                writer.scratch.touch(PRIVATE_FILE)  # Others must not open it while it is written.
            yield writer.scratch
            if target.exists():
                with suppress(OSError):  # FAT and some mounts have no permissions.
                    shutil.copymode(target, writer.scratch)
            if writer.scratch.is_dir() and target.is_dir():
                target.rename(writer.replaced)
            writer.scratch.replace(target)


class _Writer:
    """The hidden files that one thread keeps beside the path that it writes."""

    def __init__(self, target: Path, number: int) -> None:
        self.target = target
        self.scratch = target.with_name(f".{target.stem}.{number}.partial{target.suffix}")
        self.replaced = target.with_name(f".{target.name}.{number}.replaced")
        self.lock = target.with_name(f".{target.name}.{number}.lock")

    @contextmanager
    def claimed(self, *, lock_required: bool = True) -> Iterator[None]:
        refusal = f"Another process is writing {self.target}. Wait for it."
        with locked(self.lock, refusal, required=lock_required):
            try:
                self._clear()  # In a container, a killed writer had the same number.
                yield
            finally:
                self._clear()
                self.lock.unlink(missing_ok=True)

    def _clear(self) -> None:
        if self.replaced.exists() and not self.target.exists():
            self.replaced.rename(self.target)  # Stopped between two renames: the only copy.
        for each in (self.scratch, self.replaced):
            if each.is_dir():
                shutil.rmtree(each)
            each.unlink(missing_ok=True)


def _clear_dead_writers(target: Path) -> None:
    stem, name, suffix = map(re.escape, (target.stem, target.name, target.suffix))
    left = re.compile(
        rf"\.{stem}\.(\d{{1,9}})\.partial{suffix}|\.{name}\.(\d{{1,9}})\.(?:replaced|lock)"
    )
    with suppress(OSError):  # A folder may allow writing and not listing.
        found = filter(None, map(left.fullmatch, _hidden_names(target.parent)))
        for number in {int(match[1] or match[2]) for match in found}:
            # A writer on another machine shows by its lock, and tfspk 0.1 only by its PID.
            if not _is_running(number):
                with suppress(UserError, OSError), _Writer(target, number).claimed():
                    pass


def _hidden_names(folder: Path) -> list[str]:
    """A crowded folder is listed once: a listing for each file written would be quadratic."""
    if folder in _hidden_in_crowded:
        return _hidden_in_crowded[folder]
    names = os.listdir(folder)  # noqa: PTH208
    hidden = [name for name in names if name.startswith(".")]
    if len(names) > _CROWDED:
        _hidden_in_crowded[folder] = hidden
    return hidden


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)  # Signal 0 only asks.
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    with replacing(path, private=private) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_versioned(
    path: Path, version: int, content: Mapping[str, Any], *, private: bool = False
) -> None:
    """Writes a JSON object that leads with its `format_version`."""
    document = {"format_version": version, **content}
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n", private=private)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads what `write_versioned` wrote, less the version, and refuses a newer format."""
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by tfspk: it has no format_version.")
    if version > newest:
        raise UserError(
            f"{path} has format version {version}, and this tfspk reads up to {newest}. "
            "Upgrade tfspk."
        )
    return content
