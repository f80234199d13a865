"""Writing files and folders so that a reader never sees half of one."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError
from tfspk.base.remote import Mirror, destination_url
from tfspk.base.text import read_text


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path to fill with a file or folder, which then takes `path`'s place.

    If the block fails, whatever was at `path` stays.
    """
    if url := destination_url(path):
        mirror = Mirror(url)
        yield mirror.path
        mirror.push(replacing=True)
        return
    path = path.resolve()  # A link stays a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield scratch
        if scratch.is_dir() and path.is_dir():
            earlier = path.rename(path.with_name(f".{path.name}.{os.getpid()}.replaced"))
            try:
                scratch.rename(path)
            except BaseException:
                earlier.rename(path)
                raise
            shutil.rmtree(earlier)
        else:
            scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_versioned(path: Path, version: int, content: Mapping[str, Any]) -> None:
    """Writes a JSON object that leads with its `format_version`."""
    document = {"format_version": version, **content}
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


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
