"""The end of an Ogg file, where libsndfile goes wrong without saying so."""

import io
import struct
from typing import NamedTuple

from tfspk.corpus.audio.header import open_source

_PAGE_MARK = b"OggS\0"
_PAGE = struct.Struct("<5xBqI8xB")  # flags, samples so far, stream, number of segment sizes
_LARGEST_PAGE = 65307
_END_OF_STREAM = 4


class Ending(NamedTuple):
    """`last_page_samples` is None when the page before the last cannot be found."""

    last_page_samples: int | None
    is_complete: bool
    is_chained: bool


class _Page(NamedTuple):
    flags: int
    position: int
    stream: int


def read_ending(source: str | bytes) -> Ending:
    """`source` is a path, or a file's content."""
    with open_source(source) as file:
        first_stream = _PAGE.unpack(file.read(_PAGE.size))[2]
        file.seek(max(0, file.seek(0, io.SEEK_END) - 2 * _LARGEST_PAGE))
        pages = _last_pages(file.read(), 2)
    if not pages:
        return Ending(None, is_complete=False, is_chained=False)
    last = pages[0]
    known = len(pages) == 2 and 0 <= pages[1].position <= last.position
    return Ending(
        last_page_samples=last.position - pages[1].position if known else None,
        is_complete=bool(last.flags & _END_OF_STREAM),
        is_chained=last.stream != first_stream,
    )


def _last_pages(tail: bytes, wanted: int) -> list[_Page]:
    """Whole pages, from the last backwards."""
    pages: list[_Page] = []
    start = limit = len(tail)
    while len(pages) < wanted and (start := tail.rfind(_PAGE_MARK, 0, start)) >= 0:
        sizes = start + _PAGE.size
        if sizes > limit:
            continue
        flags, position, stream, segments = _PAGE.unpack_from(tail, start)
        if sizes + segments + sum(tail[sizes : sizes + segments]) <= limit:
            pages.append(_Page(flags, position, stream))
            limit = start
    return pages
