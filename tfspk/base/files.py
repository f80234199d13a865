"""Writing files and folders so that a reader never sees half of one, and locking them."""

import errno
import json
import os
import shutil
import stat
import tempfile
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
_CHOOSE_WRITABLE = "Choose a place that you may write to."
_LARGE_FOLDER_ENTRIES = 200
_locks_in_large_folders: dict[Path, list[str]] = {}
_pending_writes: ContextVar[ExitStack | None] = ContextVar("pending_writes", default=None)


def check_outputs(arguments: Mapping[str, object], *outputs: str) -> None:
    """Refuses an output that is a folder, that another argument names, or that cannot be written.

    Args:
        arguments: A function's arguments by name. Only paths and lists of paths are checked.
        outputs: The names of the arguments that are files to write.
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
            cause = f"`{name}={path}` is a folder."
            raise UserError(cause, "Name a file.", path=path, code="invalid_argument")
        if uses[_identity(path)] > 1:
            cause = f"`{name}` would overwrite {path}, which is in use."
            raise UserError(cause, "Name another file.", path=path, code="would_overwrite")
    check_writable(*(path for _, path in written))


def _identity(path: Path) -> object:
    """A value that is equal for two names of one file, even where the file system ignores case."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def refuse_existing(derived: Iterable[Path], overwrite: bool = False) -> None:
    """Refuses, unless `overwrite`, to replace files whose names tfspk chose, not the user."""
    taken = [] if overwrite else [str(url_of(path) or path) for path in derived if _exists(path)]
    if taken:
        verb, them = ("exists", "it") if len(taken) == 1 else ("exist", "them")
        cause = f"{some_of(taken)} already {verb}."
        remedy = f"Write somewhere else, or give `overwrite=True` to replace {them}."
        raise UserError(cause, remedy, path=taken[0], code="would_overwrite")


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
            reason = error.strerror if folder.is_dir() else f"{folder} is not a folder"
            raise _cannot_write(path, reason) from error


def _cannot_write(name: str | Path, reason: object, remedy: str = _CHOOSE_WRITABLE) -> UserError:
    return UserError(f"Cannot write {name}: {reason}.", remedy, path=name, code="cannot_write")


def _is_device(path: Path) -> bool:
    """Whether the path is a device or a pipe, such as /dev/stdout."""
    return os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110


def make_private_folder(path: Path) -> None:
    """Makes a folder that only its owner can enter. One that exists keeps its permissions."""
    path.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)


def make_private(folder: Path) -> None:
    """Makes a folder, and everything in it, readable by its owner alone."""
    for path in [folder, *folder.rglob("*")]:
        if not path.is_symlink():
            with suppress(OSError):  # FAT and some mounts have no permissions.
                path.chmod(PRIVATE_FOLDER if path.is_dir() else PRIVATE_FILE)


@contextmanager
def locked(path: Path, refusal: str, remedy: str = "", *, required: bool = True) -> Iterator[int]:
    """Locks a folder, or a lock file that is made if need be, and yields its descriptor.

    If another process holds the lock, a UserError with `refusal` as its cause is raised. The system
    releases the lock even if the process is killed. Some network file systems cannot lock, which
    is an error too if the lock is `required`.
    """
    folder = path if path.is_dir() else path.parent
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            if not filelock.lock_descriptor(descriptor, blocking=False):
                raise UserError(refusal, remedy, path=folder, code="busy")
        except OSError as error:
            if required:
                cause = (
                    f"Cannot lock {path}: {error.strerror or error}. Without a lock, two processes "
                    "could write there at once."
                )
                advice = "Choose a place on a file system that has locks."
                raise UserError(cause, advice, path=path, code="cannot_write") from error
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def write_failures_named(name: str | Path, folder: Path) -> Iterator[None]:
    """Turns a failure to write in `folder` into a UserError about `name`, the user's own path."""
    try:
        yield
    except Exception as error:
        # Libraries such as TensorFlow report a full disk in their own classes, so match the text.
        reason = next((words for words in _NO_ROOM if words in str(error)), None)
        if reason or (isinstance(error, OSError) and error.errno is None and _is_full(folder)):
            remedy = "Make room, or choose a place on another disk."
            raise _cannot_write(name, reason or _NO_ROOM[0], remedy) from error
        if isinstance(error, OSError) and error.strerror and _is_about(error, folder):
            raise _cannot_write(name, error.strerror) from error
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
        cause = f"{action} needs {size_text(needed)}, and {folder} has {size_text(free)} free."
        remedy = "Make room and run the command again, or choose a folder on another disk."
        raise UserError(cause, remedy, path=folder, code="cannot_write")


def _is_full(folder: Path) -> bool:
    """NumPy's error for a full disk has no error number, so the disk itself is asked."""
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
        token = _pending_writes.set(stack)
        try:
            yield
        finally:
            _pending_writes.reset(token)


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a scratch path to fill with a file or folder, which then takes `path`'s place.

    If the block fails, whatever was at `path` stays. A file or folder that is replaced passes on
    its permissions. With `private`, a new file is readable by its owner alone.
    """
    with ExitStack() as own:
        stack = _pending_writes.get() or own  # Within `all_or_none`, the write ends with its block.
        yield stack.enter_context(_replacing(path, private))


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
    target = path.resolve()  # Write through a symbolic link, so that it stays one.
    writer = _Writer(target, os.urandom(6).hex())
    with write_failures_named(path, writer.scratch), write_failures_named(path, writer.lock):
        target.parent.mkdir(parents=True, exist_ok=True)
        _clean_up_after_killed_writers(target)
        with writer.claimed(lock_required=False):  # No other writer has this scratch path.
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
    """The hidden files that one write keeps beside its target. `token` is unique to that write."""

    def __init__(self, target: Path, token: str) -> None:
        self.target = target
        self.scratch = target.with_name(f".{target.stem}.{token}.partial{target.suffix}")
        self.replaced = target.with_name(f".{target.name}.{token}.replaced")
        self.lock = target.with_name(f".{target.name}.{token}.lock")

    @contextmanager
    def claimed(self, *, lock_required: bool = True) -> Iterator[None]:
        """Holds the lock during the block, and then removes the hidden files."""
        with locked(self.lock, f"{self.target} is being written.", required=lock_required) as lock:
            try:
                os.ftruncate(lock, 1)  # An empty lock file is one that is about to be locked.
                yield
            finally:
                if self.replaced.exists() and not self.target.exists():
                    self.replaced.rename(self.target)  # The write stopped between its two renames.
                for leftover in (self.scratch, self.replaced, self.lock):
                    if leftover.is_dir():
                        shutil.rmtree(leftover)
                    leftover.unlink(missing_ok=True)


def _clean_up_after_killed_writers(target: Path) -> None:
    """A lock file that is not empty, and that nobody holds, was left by a killed process."""
    for name in _lock_files_in(target.parent):
        writer = _Writer(target, name.split(".")[-2])
        with suppress(UserError, OSError):
            if name == writer.lock.name and writer.lock.stat().st_size:
                with writer.claimed():
                    pass


def _lock_files_in(folder: Path) -> list[str]:
    """A large folder is listed only once, since a listing for each file written is quadratic."""
    if folder in _locks_in_large_folders:
        return _locks_in_large_folders[folder]
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except OSError:  # A folder may allow writing and not listing.
        return []
    locks = [name for name in names if name.startswith(".") and name.endswith(".lock")]
    if len(names) > _LARGE_FOLDER_ENTRIES:
        _locks_in_large_folders[folder] = locks
    return locks


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    with replacing(path, private=private) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_versioned(
    path: Path, version: int, content: Mapping[str, Any], *, private: bool = False
) -> None:
    """Writes a JSON object whose first key is `format_version`."""
    document = {"format_version": version, **content}
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n", private=private)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads what `write_versioned` wrote, without the version, and refuses a newer format."""
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}.", path=path, code="damaged_file") from error
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if not isinstance(version, int):
        cause = f"{path} was not written by tfspk: it has no format_version."
        raise UserError(cause, path=path, code="malformed_file")
    if version > newest:
        cause = f"{path} has format version {version}, and this tfspk reads up to {newest}."
        raise UserError(cause, "Upgrade tfspk.", path=path, code="newer_format")
    return content
