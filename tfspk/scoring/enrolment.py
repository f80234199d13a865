"""Lists of the clips that enrol each speaker."""

from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.scoring.columns import read_rows, shown


def read_enrolment(path: Path) -> dict[str, list[str]]:
    """Reads lines of `speaker clip clip ...`, Kaldi's spk2utt. A speaker may take several lines."""
    clips: dict[str, dict[str, None]] = {}
    for number, fields in read_rows(path):
        if len(fields) < 2 or "" in fields:
            raise UserError(
                f"{path}, line {number}: found {shown(fields)}. Write 'speaker clip clip ...'."
            )
        clips.setdefault(fields[0], {}).update(dict.fromkeys(fields[1:]))
    if not clips:
        raise UserError(f"{path} enrols nobody. Write lines of 'speaker clip clip ...'.")
    return {speaker: list(names) for speaker, names in clips.items()}
