"""Reading text files the same way however they were saved."""

import gzip
import logging
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from tfspk.base.errors import UserError, cannot_read
from tfspk.base.remote import Mirror, url_of

log = logging.getLogger(__name__)

_ENCODINGS_WITHOUT_NULS = ["ascii", "utf_8", "utf_16", "cp1252"]
_ENCODINGS_WITH_NULS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
_GZIP_MARK = b"\x1f\x8b"
# The start of a UTF-8 letter, cut off at the end of a line or a quoted string.
_CUT_LETTER = re.compile(rb'(?:[\xc2\xc3]|[\xe0-\xf4][\x80-\xbf]{1,2})["\r\n]')
_MAX_BYTES = 2**31
_BLOCK = 2**16


def read_text(
    path: Path, max_bytes: int | None = None, name: str = "", *, replace_stray_bytes: bool = False
) -> str:
    """The file's text with '\\n' line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252.

    A gzipped file is unpacked, and `max_bytes` (2 GiB by default) limits its unpacked size.
    Messages call the file `name`, if that is given. UTF-8 with a few invalid bytes is refused,
    unless `replace_stray_bytes` lets them be read as U+FFFD.
    """
    limit, name = _MAX_BYTES if max_bytes is None else max_bytes, name or str(path)
    raw = _read_bytes(path, limit + 1, name)
    if len(raw) > limit:
        cause = f"{name} is larger than the limit of {limit:,} bytes."
        raise UserError(cause, path=name, code="limit_exceeded")
    # A list of ids is not prose, and judged as prose some valid UTF-8 comes out as Chinese. So the
    # library is given a sample to judge only where it has a byte order to find.
    encodings, sample = (_ENCODINGS_WITH_NULS, 512) if 0 in raw else (_ENCODINGS_WITHOUT_NULS, 0)
    match = charset_normalizer.from_bytes(
        raw, 1, sample, math.inf, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    text = "" if match is None else str(match)
    is_not_unicode = 0 not in raw and (match is None or match.encoding == "cp1252")
    stray = _stray_byte(raw) if is_not_unicode else None
    if stray and not replace_stray_bytes:
        cause = f"{name}, {stray}, as the rest of the file is."
        raise UserError(cause, "Correct that line.", path=name, code="malformed_file")
    if stray:
        log.warning("%s, %s. Such bytes are read as U+FFFD.", name, stray)
        text = raw.decode(errors="replace")
    elif match is None or "\0" in text or (not match.bom and _has_stray_nul(raw, text)):
        cause = f"{name} is not a text file in UTF-8, UTF-16, UTF-32 or Windows-1252."
        remedy = "Check the path, or save it as UTF-8."
        raise UserError(cause, remedy, path=name, code="malformed_file")
    elif is_not_unicode:
        log.warning("%s is not UTF-8; reading it as Windows-1252.", name)
    # Files that were concatenated have byte order marks in the middle.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def read_start(path: Path) -> str:
    """The ASCII among the first few hundred characters, for recognising a format."""
    return _read_bytes(path, 1024, str(path)).replace(b"\0", b"").decode("ascii", "ignore")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number counted from 1."""
    return lines_of(read_text(path))


def lines_of(text: str) -> Iterator[tuple[int, str]]:
    """The same as `numbered_lines`, for a text that has been read already."""
    start, number = 0, 0
    while start < len(text):
        stop = block_end(text, start)
        for line in text[start:stop].split("\n"):
            number += 1
            if stripped := line.strip():
                yield number, stripped
        start = stop + 1


def block_end(text: str, start: int) -> int:
    """The end of a block of whole lines. Splitting block by block avoids copying a long text."""
    return line_end(text, min(start + _BLOCK, len(text) - 1))


def line_end(text: str, start: int) -> int:
    stop = text.find("\n", start)
    return len(text) if stop < 0 else stop


def spread_lines(text: str, count: int, start: int = 0) -> list[str]:
    """Up to `count` lines from all over a text, found without splitting it."""
    lines = []
    while start < len(text):
        stop = line_end(text, start)
        lines.append(text[start:stop])
        start = line_end(text, max(stop, start + len(text) // count)) + 1
    return lines


def _has_stray_nul(raw: bytearray, text: str) -> bool:
    """Whether 8-bit text with a NUL was taken for UTF-16: NULs are rare or line ends are lost."""
    return 0 < raw.count(0) < len(raw) / 40 or (b"\n" in raw and "\n" not in text)


def _stray_byte(raw: bytearray) -> str | None:
    """Describes the first byte that is not UTF-8, if the file is UTF-8 apart from such bytes."""
    text = raw.decode(errors="replace")
    strays = text.count("\ufffd")
    valid_letters = len(text) - len(text.encode("ascii", "ignore")) - strays
    # Windows-1252 hardly ever makes a UTF-8 letter by chance, or ends a text with 'Ã' or 'â€'.
    if 2 * valid_letters > strays or (strays == 1 and _CUT_LETTER.search(raw)):
        try:
            raw.decode()
        except UnicodeDecodeError as error:
            line = raw.count(b"\n", 0, error.start) + 1
            return f"line {line}: the byte 0x{raw[error.start]:02X} is not UTF-8"
    return None


def _read_bytes(path: Path, most: int, name: str) -> bytearray:
    """Reads up to `most` bytes. It stops at binary data, since the file may be a huge archive."""
    raw, local = bytearray(), path
    if url := url_of(path):
        mirror = Mirror(url)
        mirror.pull(lambda _: False)  # If the URL is a folder's, fetch none of its files.
        local = mirror.path
    try:
        with local.open("rb") as stored:
            file = gzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == _GZIP_MARK else stored
            while block := file.read(min(_BLOCK, most - len(raw))):
                raw += block
                if 0 in block and bytes(8) in block:
                    break
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        cause = f"{name} is a damaged gzip file: {error}."
        raise UserError(cause, "Copy it again.", path=name, code="malformed_file") from error
    except OSError as error:
        raise cannot_read(url or name, error) from error
    return raw
