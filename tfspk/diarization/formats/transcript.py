"""Reads a transcript in any of its formats, which is recognised by its content."""

import logging
import re
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.base.text import read_text
from tfspk.diarization.formats.captions import TIMING_START, read_captions
from tfspk.diarization.formats.whisper import TABLE_HEADING, read_json, read_table
from tfspk.diarization.turns import Cue

log = logging.getLogger(__name__)

_MOST_BYTES = 2**28
_JSON_START = re.compile(r'^[ \t]*(?:\{\s*["\'}#/]|\[\s*[]{])', re.MULTILINE)


def read_transcript(path: Path) -> list[Cue]:
    """The lines in order, with any timed `words`. A last line with no end has an infinite one."""
    text = read_text(path, _MOST_BYTES, replace_stray_bytes=True)
    as_json, as_captions = _JSON_START.search(text), TIMING_START.search(text)
    is_json = as_json and not (as_captions and as_captions.start() < as_json.start())
    read = read_table if TABLE_HEADING.match(text) else read_json if is_json else read_captions
    try:
        lines = read(text, str(path))
    except UserError as error:
        raise UserError(error.cause, error.remedy, path=path, code="malformed_file") from error
    lines = [line._replace(text=line.text.strip()) for line in lines if line.text.strip()]
    if not lines:
        log.warning("The transcript %s holds no words.", path)
    return sorted(lines, key=lambda line: line.start)
