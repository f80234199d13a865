"""What an audit finds, and its files: a table for each fault, a page, and the cleaned manifest."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfspk.base.errors import UserError, counted
from tfspk.base.files import all_or_none, check_outputs, refuse_existing
from tfspk.base.markup import Markup, joined, page, player, table, tag, write_page
from tfspk.base.spreadsheets import write_csv
from tfspk.corpus import Corpus
from tfspk.corpus.manifests.writing import unlistable, write_manifest
from tfspk.evaluation.measuring import sounds_of

log = logging.getLogger(__name__)

CLEANED, REPORT = "cleaned.csv", "report.html"
_MOST_PLAYED = 50  # The report shows this many rows of each table.
_STYLE = """
body { max-width: 72rem } .text { min-width: 4.2rem }
audio { display: block; height: 2rem; width: 15rem; min-width: 8rem; max-width: 100% }
"""


class WrongLabel(NamedTuple):
    """These clips are unlike their speaker's others. Each gets the likely name, or is left out."""

    clip: str
    speaker: str
    likely_speaker: str | None
    own_likeness: float
    other_likeness: float


class SamePerson(NamedTuple):
    """These are two names for one person. All of their clips get the second name."""

    speaker: str
    same_as: str
    likeness: float
    clip: str
    other_clip: str


class TwoPeople(NamedTuple):
    """These names cover two people, or one recorded in two ways. The second gets a new name."""

    speaker: str
    new_speaker: str
    clips_moved: int
    likeness: float
    clip: str
    other_clip: str


class Duplicate(NamedTuple):
    """These clips are copies of one recording. The first of each pair is left out."""

    clip: str
    other_clip: str
    correlation: float


class WithoutSpeech(NamedTuple):
    """These clips have too little speech to recognise a speaker. They are left out."""

    clip: str
    speaker: str
    reason: str


class SharedSpeaker(NamedTuple):
    """These people are in the test set too. They are left out."""

    speaker: str
    test_speaker: str
    likeness: float
    clip: str
    test_clip: str


# Each table's name, title and type of row. The report prints the docstring of that type.
_TABLES: dict[str, tuple[str, Any]] = {
    "wrong_labels": ("Wrong labels", WrongLabel),
    "same_person": ("One person under two names", SamePerson),
    "two_people": ("Two people under one name", TwoPeople),
    "duplicates": ("Duplicates", Duplicate),
    "no_speech": ("Clips without speech", WithoutSpeech),
    "shared_with_test": ("Speakers shared with the test set", SharedSpeaker),
}


@dataclass(frozen=True, eq=False)
class Audit:
    """A list for each kind of fault, the surest finding first.

    A `likeness` in a finding is a similarity that is near 1 for one speaker, and near 0 for two.

    Attributes:
        same: The similarity from which two clusters were taken for one person.
        unchecked: How many speakers have only one clip, so that nothing confirms their label.
        shared_with_test: None if no test set was given.
        cleaned: The speaker of each clip that stays, by id.
    """

    clips: int
    same: float
    unchecked: int
    wrong_labels: list[WrongLabel]
    same_person: list[SamePerson]
    two_people: list[TwoPeople]
    duplicates: list[Duplicate]
    no_speech: list[WithoutSpeech]
    shared_with_test: list[SharedSpeaker] | None
    cleaned: dict[str, str]

    def tables(self) -> dict[str, Sequence[Any]]:
        return {name: rows for name in _TABLES if (rows := getattr(self, name)) is not None}

    def summary(self) -> dict[str, int]:
        kept = {"kept_clips": len(self.cleaned), "kept_speakers": len(set(self.cleaned.values()))}
        counts = {name: len(rows) for name, rows in self.tables().items()}
        return {"clips": self.clips, **counts, "unchecked_speakers": self.unchecked, **kept}

    def overview(self) -> str:
        clips, speakers = counted(self.clips, "clip"), len(set(self.cleaned.values()))
        text = f"Kept {len(self.cleaned):,} of {clips}, with {counted(speakers, 'speaker')}."
        if self.unchecked:
            text += f" {counted(self.unchecked, 'speaker')} with only one clip cannot be checked."
        return text

    def describe(self) -> str:
        lines = [f"{len(rows):>7,}  {_TABLES[name][0]}" for name, rows in self.tables().items()]
        return "\n".join([*lines, self.overview()])


def check_folder(folder: Path, data: object, test: object, overwrite: bool) -> None:
    """Refuses, before the work, a folder where the audit's files would replace or join inputs."""
    if folder.exists() and not folder.is_dir():
        remedy = "Give `output` a folder."
        raise UserError(f"{folder} is a file.", remedy, path=folder, code="cannot_write")
    tables = [f"{name}.csv" for name in _TABLES if test is not None or name != "shared_with_test"]
    files = [folder / name for name in (CLEANED, REPORT, *tables)]
    written = {file.resolve() for file in files}
    for given in (corpus for corpus in (data, test) if isinstance(corpus, str | PathLike)):
        path = Path(given).expanduser().resolve()
        if path in written or folder.resolve().is_relative_to(path):
            cause = f"Writing in {folder} would change {given}."
            raise UserError(cause, "Give another `output`.", path=folder, code="would_overwrite")
    check_outputs({"output": files}, "output")
    refuse_existing(files, overwrite)


def write_audit(folder: Path, audit: Audit, corpus: Corpus, test: Corpus | None) -> None:
    """Writes all of the files or none, and deletes nothing."""
    unwritten = [f"{name}.csv" for name in _TABLES.keys() - audit.tables().keys()]
    with all_or_none():
        for name, rows in audit.tables().items():
            write_csv(folder / f"{name}.csv", [_TABLES[name][1]._fields, *rows])
        report = page(f"Audit of {corpus.name}", _body(audit, corpus, test), _STYLE)
        write_page(folder / REPORT, report, private=True)
        if reason := unlistable(corpus):
            log.warning("There is no %s: %s.", CLEANED, reason)
            unwritten.append(CLEANED)
        else:
            kept = np.flatnonzero([name in audit.cleaned for name in corpus.ids])
            speakers = [audit.cleaned[name] for name in corpus.ids[kept]]
            write_manifest(folder / CLEANED, corpus, kept, speakers)
    for name in unwritten:
        if (folder / name).exists():
            log.warning("%s is not from this audit, and is left as it was.", folder / name)


def _body(audit: Audit, corpus: Corpus, test: Corpus | None) -> Iterator[Markup]:
    sounds = dict.fromkeys(["clip", "other_clip"], sounds_of(corpus))  # By column.
    if test is not None:
        sounds["test_clip"] = sounds_of(test)
    suspects = {row.clip for row in audit.wrong_labels}
    example_of = {speaker: clip for clip, speaker in audit.cleaned.items() if clip not in suspects}

    def with_player(text: str, clip: str | None, column: str = "clip") -> Markup:
        mp3 = None if clip is None else sounds[column](clip)
        return joined(text, player(mp3) if mp3 else "")

    def cell(row: Any, column: str) -> str:
        value = getattr(row, column)
        if column in sounds:
            return with_player(value, value, column)
        if isinstance(row, WrongLabel) and column.endswith("speaker"):
            return with_player(value or "(nobody here)", example_of.get(value))
        return f"{value:.2f}" if isinstance(value, float) else str(value)

    yield tag("p", f"{audit.overview()} A likeness is near 1 for one speaker, and near 0 for two.")
    for name, rows in audit.tables().items():
        title, kind = _TABLES[name]
        yield tag("h2", f"{title}: {len(rows):,}")
        if not rows:
            continue
        more = f" These are the first {_MOST_PLAYED} of {name}.csv."
        yield tag("p", kind.__doc__ + (more if len(rows) > _MOST_PLAYED else ""))
        numbers = [field for field in kind._fields if kind.__annotations__[field] in (int, float)]
        columns = [field for field in kind._fields if field not in numbers] + numbers
        lines = [[cell(row, column) for column in columns] for row in rows[:_MOST_PLAYED]]
        heading = [column.replace("_", " ").capitalize() for column in columns]
        yield table(heading, lines, len(columns) - len(numbers))
