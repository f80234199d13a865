"""The one reader of tables in text, however a person, a program or a spreadsheet saved them."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfspk.base.errors import UserError, counted, some_of
from tfspk.base.spreadsheets import without_guard
from tfspk.base.text import block_end, line_end, read_text, spread_lines

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]

_SEPARATORS = "\t,;| "
_MAX_TITLE_LINES = 50
_MAX_HEADING_LENGTH = 100_000
_INSIDE = r'[^"]*(?:""[^"]*)*'
# Each gives a cell's text inside quotes, or else its bare text.
_CELL = {s: re.compile(rf' *(?:"({_INSIDE})" *|([^{s}]*))[{s}]') for s in "\t,;|"}
_CELL[" "] = re.compile(rf'"({_INSIDE})"(?=\s)|(\S+)')
# As many well-formed cells as follow one another, with any line ends in their quotes.
_WHOLE = {s: rf'(?: *"{_INSIDE}" *|(?! *")[^{s}\n]*)' for s in _SEPARATORS}
_RECORD = {s: re.compile(rf"(?:{cell}(?:[{s}]{cell})*)?") for s, cell in _WHOLE.items()}
_DECLARED = re.compile(r'"?sep=([\t,;|])"?[,;]*', re.IGNORECASE)
_TITLE = re.compile(r'(?!#|"?sep=)(.+)\n[,;|]*\n(?!#)(.+)')
_COMMENT = re.compile(r"\s*#(?:\s|$)")
_FILE_NAME = re.compile(r'\w\.(?:[a-z]\w{1,3}|3gp)[" ]*$', re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[\s",;]|^[#|]|\|$')
_UNWRITABLE = re.compile(r"[\r\n\0\ufeff\ud800-\udfff]")


@dataclass(slots=True)
class _Cursor:
    """The offset and number of the next line, and how far a closing quote has been looked for."""

    at: int
    line: int
    searched: int = 0


class Table:
    """Cells between tabs, commas, semicolons, bars or spaces, with or without a heading.

    A cell that holds the separator is in double quotes. Skipped are: title rows above the heading,
    repeats of it, empty rows, Excel's `sep=` line, and comments ('# ...').

    Attributes:
        heading: The titles of the columns, or [] if there are none.
        names: The titles as `column_name` gives them.
        line: The number of the heading's line, or else of the first row's.
        width: The cells in that line; 0 for a file with no row.
    """

    def __init__(
        self, path: Path, known: Callable[[list[str]], int], form: str, needs_heading: bool = False
    ) -> None:
        """Args:
        known: Given a line's `column_name`s, how many it knows; 0 unless they make a heading.
        form: What to write, as a sentence for messages about a row.
        needs_heading: Whether only a heading can say what a cell means.
        """
        self.path, self._form, self._needs_heading = path, form, needs_heading
        self._text, self._start, self.line = read_text(path), 0, 1
        self.heading: list[str] = []
        self.separator, self.width = "", 0
        self._commented: list[int] | None = []
        if not self._find_heading(known):
            self._find_first_row()
        self.names = [column_name(title) for title in self.heading]

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def malformed(self, line: int, cells: Sequence[str], problem: str = "found") -> UserError:
        row = " ".join(cells).strip()
        shown = repr(row if len(row) <= 120 else row[:120] + "...")
        return UserError(f"{self.place(line)}: {problem} {shown}. {self._form}")

    def position(self, *names: str) -> int | None:
        """The column of the first of these names that the heading has."""
        name = next((name for name in names if name in self.names), None)
        if name is not None and self.names.count(name) > 1:
            raise UserError(
                f"{self.place(self.line)} has two '{name}' columns. Remove or rename one."
            )
        return None if name is None else self.names.index(name)

    def number(self, cell: str) -> float:
        """With a decimal point or comma. Raises ValueError with the remedy."""
        if "," in cell and self.separator == " " and not self.heading:  # Kaldi's own forms.
            raise ValueError("Write it with a decimal point, as in 3.5")
        # Spreadsheets separate with semicolons exactly where they write decimal commas.
        if "," in cell and self.separator != ";" and _MAYBE_THOUSANDS.fullmatch(cell):
            raise ValueError(f"Write {cell.replace(',', '.')} or {cell.replace(',', '')}")
        try:
            return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            raise ValueError("Write a plain number, such as 3.5") from None

    def rows(self, used: Collection[int] | None = None, raw: bool = False) -> Iterator[Row]:
        """Each row's line and stripped cells: one for each title, or without a heading the filled.

        A stray quote is harmless outside the `used` columns, which are by default all. `raw` keeps
        the apostrophe that guards a name from a spreadsheet.
        """
        cursor = self._cursor()
        while cursor.at < len(self._text):
            yield from self._rows_up_to(block_end(self._text, cursor.at), cursor, used, raw)
        self._warn_of_comments()

    def columns(
        self, filled: Sequence[int], optional: Sequence[int] = ()
    ) -> Iterator[tuple[Sequence[int], list[list[str]]]]:
        """For each run of rows, their lines and these columns. Quick enough for millions."""
        cursor, used = self._cursor(), [*filled, *optional]
        while cursor.at < len(self._text):
            stop = block_end(self._text, cursor.at)
            found = self._plain_columns(self._text[cursor.at : stop], used)
            if found and not any("" in column for column in found[: len(filled)]):
                first, cursor.at = cursor.line, stop + 1
                cursor.line += len(found[0])
                yield range(first, cursor.line), found
                continue
            rows = list(self._rows_up_to(stop, cursor, used))
            for line, cells in rows:
                fits = self.heading or len(cells) == self.width
                if not fits or not all(cells[at] for at in filled):
                    raise self.malformed(line, cells, "a cell is empty, missing or extra in")
            yield [line for line, _ in rows], [[cells[at] for _, cells in rows] for at in used]
        self._warn_of_comments()

    def sample(self, position: int, count: int) -> list[str]:
        """Up to about `count` filled cells of a column, from all over the table."""
        lines = spread_lines(self._text, count, self._start)
        rows = (_split(line, self.separator, self.width)[0] for line in lines)
        return [row[position] for row in rows if len(row) > position and row[position]]

    def _cursor(self) -> _Cursor:
        return _Cursor(self._start, self.line + bool(self.heading))

    def _find_heading(self, known: Callable[[list[str]], int]) -> bool:
        lines = [""]  # Counted from 1.
        at = 0
        while len(lines) <= _MAX_TITLE_LINES + 1 and at < len(self._text):
            lines.append(self._text[at : (stop := line_end(self._text, at))])
            at = stop + 1
        best = None
        for number, line in enumerate(lines[: _MAX_TITLE_LINES + 1]):
            # NumPy writes a heading as a comment.
            if len(line) > _MAX_HEADING_LENGTH or (
                _COMMENT.match(line) and not self._needs_heading
            ):
                continue
            splits = {each: _split(line, each)[0] for each in _SEPARATORS}
            counts = {each: known([*map(column_name, splits[each])]) for each in _SEPARATORS}
            separator = max(counts, key=counts.__getitem__)
            if not (count := counts[separator]):
                continue
            cells = splits[separator]
            above = {len(_filled(each, separator)) for each in lines[1:number]}
            continues_rows = above == {len(cells)} and not _COMMENT.match(lines[1])
            if continues_rows and count < 3 and not self._needs_heading:
                continue
            # A title may hold the word 'file' or 'speaker', but it does not fit the rows.
            below = next(filter(str.strip, lines[number + 1 :]), line)
            width = len(_split(below, separator)[0])
            merit = (width > 1) == (len(cells) > 1), count, width == len(cells)
            if best is None or merit > best:
                best, self.line, self.separator, self.heading = merit, number, separator, cells
        if best is None:
            return False
        self.width = len(self.heading)
        self._start = sum(len(line) + 1 for line in lines[1 : self.line + 1])
        if rows := [n for n in range(1, self.line) if self._is_like_a_row(lines[n])]:
            log.warning(
                "%s: skipped %s above the heading on line %d, as titles: line %s.",
                *(self.path, counted(len(rows), "row"), self.line, some_of([*map(str, rows)])),
            )
        return True

    def _is_like_a_row(self, line: str) -> bool:
        cells = _filled(line, self.separator)
        is_wide = len(cells) == self.width or (len(cells) > 1 and self.separator != " ")
        return is_wide and not _COMMENT.match(line) and not _DECLARED.fullmatch(line)

    def _find_first_row(self) -> None:
        # With no heading, only a lone cell with an empty row below it shows itself as a title.
        if found := _TITLE.match(self._text):
            mark = _separator_of(found[2])
            if mark in ",;|" and len(_filled(found[1], mark)) == 1 < len(_filled(found[2], mark)):
                log.warning("%s: skipped line 1 as a title.", self.path)
                self._start, self.line = found.end(1) + 1, 2
        while self._start < len(self._text):
            line = self._text[self._start : (stop := line_end(self._text, self._start))]
            if declared := _DECLARED.fullmatch(line.strip(" ")):
                self.separator = declared[1]
            elif line.strip().strip(",;") and not _COMMENT.match(line):
                separator = self.separator or _separator_of(line.strip())
                if cells := _filled(line, separator):
                    self.separator, self.width = separator, len(cells)
                    return
            self._start, self.line = stop + 1, self.line + 1

    def _plain_columns(self, block: str, used: Sequence[int]) -> list[list[str]] | None:
        """The columns of a run of lines, with no Python run for each. None if a line is odd."""
        has_marks = '"' in block or ("'" in block and self.separator != " ")
        if has_marks or ("#" in block and re.search(r"^[^\S\n]*#", block, re.MULTILINE)):
            return None
        mark, breaks, step = self.separator, block.count("\n"), self.width + 1
        cells = block.replace("\n", f"{mark}\0{mark}").split(mark.strip(" ") or None)
        if len(cells) != (breaks + 1) * step - 1 or cells[step - 1 :: step].count("\0") != breaks:
            return None
        columns = [cells[at::step] for at in used]
        if mark != " ":
            columns = [list(map(str.strip, column)) for column in columns]
        return None if self.heading and self.heading[used[0]] in columns[0] else columns

    def _rows_up_to(
        self, stop: int, cursor: _Cursor, used: Collection[int] | None, raw: bool = False
    ) -> Iterator[Row]:
        while cursor.at <= stop:
            start, number = cursor.at, cursor.line
            line = self._text[start : line_end(self._text, start)]
            cells, unclosed = _split(line, self.separator, self.width)
            is_comment = "#" in line and self._is_comment(line, cells, number)
            if unclosed and not is_comment:
                if record := self._record_of_several_lines(cursor):
                    line, cells = record, _split(record, self.separator)[0]
                    cursor.line += record.count("\n")
                elif self.separator not in "\t ":  # There, quotes are commonly just text.
                    self._refuse_unless_harmless(number, cells, unclosed, used)
            cursor.at, cursor.line = start + len(line) + 1, cursor.line + 1
            if is_comment or not any(cells) or cells == self.heading:  # Joining repeats a heading.
                continue
            if len(cells) == 1 < self.width and self.separator == "\t":
                words = _split(line, " ")[0]  # A line typed among those that a program wrote.
                cells = words if len(words) == self.width or not self.heading else cells
            if not self.heading:
                cells = list(filter(None, cells)) if "" in cells else cells
            elif len(cells) < self.width:
                cells += [""] * (self.width - len(cells))
            elif self._needs_heading and any(cells[self.width :]):
                raise UserError(
                    f"{self.place(number)} has {len(cells)} cells, and the heading has "
                    f"{self.width}. Put double quotes around any cell that holds the separator."
                )
            is_guarded = not raw and self.separator != " " and "'" in line
            yield number, list(map(without_guard, cells)) if is_guarded else cells

    def _is_comment(self, line: str, cells: list[str], number: int) -> bool:
        """'#1.wav' may be a name, so without a space after it the line must be short of a row."""
        has_more = any(cells[1:])
        is_short = self._needs_heading and (len(cells) < self.width or not has_more)
        is_comment = bool(_COMMENT.match(line)) or (is_short and line.lstrip().startswith("#"))
        if is_comment and has_more and self.separator != " " and self._commented is not None:
            self._commented.append(number)
        return is_comment

    def _warn_of_comments(self) -> None:
        if self._commented:
            lines = some_of([*map(str, self._commented)])
            log.warning("%s: skipped as a comment, for its '#': line %s.", self.path, lines)
        self._commented = None  # Once, however often the table is read.

    def _record_of_several_lines(self, cursor: _Cursor) -> str | None:
        """The row at the cursor, if its quotes hold line ends and are not strays in two rows."""
        if not self.heading or cursor.at < cursor.searched:
            return None
        found = _RECORD[self.separator].match(self._text, cursor.at)
        assert found is not None
        cursor.searched = found.end()
        if "\n" not in found[0] or line_end(self._text, found.end()) != found.end():
            return None
        lines = [line.split(self.separator) for line in found[0].split("\n")]
        files = sum(any(map(_FILE_NAME.search, cells)) for cells in lines)
        wide = sum(len(cells) >= max(2, self.width - 1) for cells in lines)
        are_rows = files > 1 or (wide > 1 and not (files and self._needs_heading))
        return None if are_rows else found[0]

    def _refuse_unless_harmless(
        self, line: int, cells: list[str], unclosed: list[int], used: Collection[int] | None
    ) -> None:
        if used is None or len(cells) != self.width or any(at in used for at in unclosed):
            raise UserError(
                f"{self.place(line)} has a quote that is not closed at the end of its cell. "
                "Close it, and double any quote inside a quoted cell."
            )


def column_name(title: str) -> str:
    """'Speaker ID', 'speaker_id' and 'speakerId' are all 'speakerid'."""
    return "".join(re.findall(r"[^\W_]+", title.lower()))


def quoted(name: str) -> str:
    """`name` as one cell of a line with spaces between its cells."""
    if not name or _UNWRITABLE.search(name):
        raise UserError(f"The id {name!r} is not one line of text. Rename it.")
    return '"' + name.replace('"', '""') + '"' if _NEEDS_QUOTES.search(name) else name


def _split(line: str, separator: str, width: int = 0) -> tuple[list[str], list[int]]:
    """The stripped cells, and the positions of those that open a quote and do not close it."""
    if '"' not in line:
        if separator != " ":
            return [cell.strip() for cell in line.split(separator)], []
        cells = line.split()
        # In too wide a row, a no-break or ideographic space is part of a name.
        return re.findall(r"[^ \t]+", line) if 0 < width < len(cells) else cells, []
    if separator == "\t" and line.count("\t") == width - 1:
        # No tab needed quoting. Common Voice's sentences have quotes that pair up by chance.
        parts = [part.strip() for part in line.split("\t")]
        found = [(p[1:-1], "") if p[:1] == p[1:][-1:] == '"' else ("", p) for p in parts]
    else:
        found = _CELL[separator].findall(line + separator)
    cells = [bare or inside.replace('""', '"') for inside, bare in found]
    unclosed = [at for at, (_, bare) in enumerate(found) if bare.startswith('"')]
    return cells if separator == " " else [cell.strip() for cell in cells], unclosed


def _filled(line: str, separator: str) -> list[str]:
    return list(filter(None, _split(line, separator)[0]))


def _separator_of(line: str) -> str:
    """Without a heading, the first row decides."""
    bare = re.sub(r'"[^"]*"', "x", line)
    if "\t" in bare:
        return "\t"
    # Ids may hold commas and spaces alike: the one that cuts the line into more parts separates.
    for separator in ";,":
        parts = [part.strip() for part in bare.split(separator)]
        # A label or a number at one end is no piece of a path.
        is_labelled = len(parts) > 2 and (parts[0].isalnum() or parts[-1].isalnum())
        if is_labelled or len(parts) > len(separator.join(parts).split()):
            return separator
    return "|" if "|" in bare and " " not in bare.replace(" | ", "|") else " "
