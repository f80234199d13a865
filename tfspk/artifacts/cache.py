"""The cache of published models: where it is, and whether a model in it is intact.

Each entry is a folder with the model's card, its weights, an ONNX copy of it, and checksums.
"""

import json
import os
import zlib
from pathlib import Path

from tfspk.artifacts.card import PARAMS, Card
from tfspk.artifacts.stored import CACHED_ONNX, EXPORT_CARD
from tfspk.base.errors import UserError
from tfspk.base.files import check_writable

_CHECKSUMS = "checksums.json"


def cache_folder() -> Path:
    general = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("TFSPK_CACHE") or general / "tfspk").expanduser()


def writable_cache(name: str) -> Path:
    """A folder of the cache, created if necessary. A read-only one is refused before any work."""
    folder = cache_folder() / name
    try:
        check_writable(folder)
    except UserError as error:
        cause = f"Cannot keep models in {folder}: {getattr(error.__cause__, 'strerror', error)}."
        remedy = "Set TFSPK_CACHE to a folder that you can write to."
        raise UserError(cause, remedy, path=folder, code="cannot_write") from error
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_entry(hub_id: str) -> Path:
    return cache_folder() / "models" / hub_id.lower().replace("/", "--")


def is_cached(hub_id: str) -> bool:
    """An entry is moved into place complete and checked, so one of its files is proof enough."""
    return (cache_entry(hub_id) / EXPORT_CARD / PARAMS).is_file()


def write_checksums(entry: Path) -> None:
    """Stores each file's CRC-32, which is quick enough to verify whenever the model is opened."""
    files = sorted(path for path in entry.rglob("*") if path.is_file())
    sums = {path.relative_to(entry).as_posix(): zlib.crc32(path.read_bytes()) for path in files}
    (entry / _CHECKSUMS).write_text(json.dumps(sums, indent=2))


def damage_in(entry: Path) -> str | None:
    """What is wrong with an entry, if anything. An old one without checksums is barely checked."""
    try:
        if not (entry / _CHECKSUMS).exists():
            Card.read(entry / EXPORT_CARD)
            return None if (entry / CACHED_ONNX).exists() else f"{CACHED_ONNX} is missing"
        for name, expected in json.loads((entry / _CHECKSUMS).read_bytes()).items():
            if not (entry / name).exists():
                return f"{name} is missing"
            if zlib.crc32((entry / name).read_bytes()) != expected:
                return f"{name} has changed, or is cut short"
    except ValueError:
        return f"{_CHECKSUMS} cannot be read"
    except UserError as error:
        return error.cause.rstrip(".")
    return None


def damaged_cache(entry: Path, damage: str) -> UserError:
    return UserError(
        f"The cached model {entry} is damaged ({damage}).",
        "Delete that folder, and the model is fetched again at its next use. If you imported it "
        "by hand, run tfspk-import again.",
        path=entry,
        code="damaged_file",
    )
