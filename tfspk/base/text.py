"""Reading text files the same way however they were saved."""

import codecs
import logging
from collections.abc import Iterator
from pathlib import Path

from tfspk.base.errors import UserError

log = logging.getLogger(__name__)

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """The file's text with '\\n' line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    try:
        with path.open("rb") as file:
            raw = file.read(-1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if max_bytes is not None and len(raw) > max_bytes:
        raise UserError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    text = _decode(raw, path)
    if "\0" in text:
        raise UserError(f"{path} is not a text file: it holds NUL bytes.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number counted from 1."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if stripped := line.strip():
            yield number, stripped


def _decode(raw: bytes, path: Path) -> str:
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), None)
    try:
        return raw.decode(encoding or _unmarked_utf16(raw) or "utf-8")
    except UnicodeDecodeError as error:
        if encoding is not None:
            raise UserError(
                f"{path} is not valid {error.encoding} at byte {error.start}. Save it as UTF-8."
            ) from error
    try:
        text = raw.decode("cp1252")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is in an unknown encoding. Save it as UTF-8.") from error
    log.warning("%s is not UTF-8; reading it as Windows-1252.", path)
    return text


def _unmarked_utf16(raw: bytes) -> str | None:
    """Mostly-ASCII text in UTF-16 has a zero in every other byte."""
    head = raw[:1024]
    if head[1::2].count(0) > len(head) / 4:
        return "utf-16-le"
    if head[0::2].count(0) > len(head) / 4:
        return "utf-16-be"
    return None
