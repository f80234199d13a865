"""Tells whether a model in the cache, which is its weights and an ONNX twin of them, is whole."""

import json
import zlib
from pathlib import Path

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import EXPORT_CARD, TWIN
from tfspk.base.errors import UserError

_CHECKSUMS = "checksums.json"


def write_checksums(folder: Path) -> None:
    """CRC-32 of every file. It finds damage as well as a hash would, and is read at every start."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    sums = {path.relative_to(folder).as_posix(): zlib.crc32(path.read_bytes()) for path in files}
    (folder / _CHECKSUMS).write_text(json.dumps(sums, indent=2))


def damage_in(folder: Path) -> str | None:
    """What is wrong with the entry, if anything. One without checksums is checked as it loads."""
    try:
        if not (folder / _CHECKSUMS).exists():
            Card.read(folder / EXPORT_CARD)
            return None if (folder / TWIN).exists() else f"{TWIN} is missing"
        for name, expected in json.loads((folder / _CHECKSUMS).read_bytes()).items():
            if not (folder / name).exists():
                return f"{name} is missing"
            if zlib.crc32((folder / name).read_bytes()) != expected:
                return f"{name} has changed, or is cut short"
    except ValueError:
        return f"{_CHECKSUMS} cannot be read"
    except UserError as error:
        return str(error).partition(". ")[0].rstrip(".")
    return None


def damaged_cache(folder: Path, cause: str) -> UserError:
    return UserError(
        f"The cached model {folder} is damaged ({cause}). Delete that folder, and the model is "
        "fetched again at its next use. If you imported it by hand, run tfspk-import again."
    )
