"""Reading text files the same way however they were saved."""

import codecs
import gzip
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.base.remote import Mirror, url_of

log = logging.getLogger(__name__)

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_GZIP_MARK = b"\x1f\x8b"
_MAX_BYTES = 2**31
_BLOCK = 2**20


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """The file's text with '\\n' line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252.

    A gzipped file is unpacked, and `max_bytes` (2 GiB by default) limits its unpacked size.
    """
    limit = _MAX_BYTES if max_bytes is None else max_bytes
    raw = _read_bytes(path, limit + 1)
    if len(raw) > limit:
        raise UserError(f"{path} is larger than the limit of {limit:,} bytes.")
    # Files joined end to end keep their byte order marks.
    return _decode(raw, path).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def read_start(path: Path) -> str:
    """The first few hundred characters, for recognising a format. Never fails to decode."""
    raw = _read_bytes(path, 1024)
    return raw.decode(_marked_encoding(raw) or _unmarked_utf16(raw) or "utf-8", "replace")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number counted from 1."""
    text, start, number = read_text(path), 0, 0
    # Splitting a block at a time spares a second copy of a table with millions of lines.
    while start < len(text):
        stop = text.find("\n", start + _BLOCK)
        stop = len(text) if stop < 0 else stop
        for line in text[start:stop].split("\n"):
            number += 1
            if stripped := line.strip():
                yield number, stripped
        start = stop + 1


def _read_bytes(path: Path, most: int) -> bytearray:
    """Up to `most` bytes. Stops at a block that cannot be text: the file may be a huge archive."""
    raw, local = bytearray(), path
    if url := url_of(path):
        (mirror := Mirror(url)).pull(lambda _: False)
        local = mirror.path
    try:
        with local.open("rb") as stored:
            file = gzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == _GZIP_MARK else stored
            while block := file.read(min(_BLOCK, most - len(raw))):
                raw += block
                if bytes(8) in block:
                    break
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is a damaged gzip file: {error}. Copy it again.") from error
    except OSError as error:
        raise UserError(f"Cannot read {url or path}: {error.strerror}.") from error
    return raw


def _decode(raw: bytearray, path: Path) -> str:
    marked = _marked_encoding(raw)
    try:
        text = raw.decode(marked or _unmarked_utf16(raw) or "utf-8")
    except UnicodeDecodeError as error:
        if marked is not None:
            raise UserError(
                f"{path} is not valid {error.encoding} at byte {error.start}. Save it as UTF-8."
            ) from error
        if 0 in raw:
            raise _not_text(path) from error
        text = _decode_windows(raw, path)
    if "\0" in text:
        raise _not_text(path)
    return text


def _decode_windows(raw: bytearray, path: Path) -> str:
    try:
        text = raw.decode("cp1252")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is in an unknown encoding. Save it as UTF-8.") from error
    log.warning("%s is not UTF-8; reading it as Windows-1252.", path)
    return text


def _not_text(path: Path) -> UserError:
    return UserError(
        f"{path} is not a text file: it holds NUL bytes. Check the path, or save it as plain text."
    )


def _marked_encoding(raw: bytearray) -> str | None:
    return next((name for mark, name in _MARKS if raw.startswith(mark)), None)


def _unmarked_utf16(raw: bytearray) -> str | None:
    """Mostly-ASCII text in UTF-16 has a zero in every other byte."""
    head = raw[:1024]
    if head[1::2].count(0) > len(head) / 4:
        return "utf-16-le"
    if head[0::2].count(0) > len(head) / 4:
        return "utf-16-be"
    return None
