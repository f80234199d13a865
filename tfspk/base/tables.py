"""Reads tables in text files, however a person, a program or a spreadsheet saved them.

`csv` parses the quoting. This module finds the separator and the heading, skips what is not a row,
and keeps a stray quote from swallowing the rows after it.
"""

import csv
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

from tfspk.base.errors import UserError, counted, some_of
from tfspk.base.spreadsheets import without_guard
from tfspk.base.text import block_end, line_end, read_text, spread_lines

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]  # The number of a row's line, and its cells.

_SEPARATORS = "\t,;| "
_MAX_TITLE_LINES = 50
_MAX_HEADING_LENGTH = 100_000
_MAX_CELL_LENGTH = 2**24  # The transcript of a long recording exceeds csv's default limit.
_DECLARED_SEPARATOR = re.compile(r'"?sep=([\t,;|])"?[,;]*', re.IGNORECASE)
_TITLE_AND_FIRST_ROW = re.compile(r'(?!#|"?sep=)(.+)\n[,;|]*\n(?!#)(.+)')
_COMMENT = re.compile(r"\s*#(?:\s|$)")
_FILE_NAME = re.compile(r'\w\.(?:[a-z]\w{1,3}|3gp)[" ]*$', re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[\s",;]|^[#|]|\|$')
_UNWRITABLE = re.compile(r"[\r\n\0\ufeff\ud800-\udfff]")


@dataclass(slots=True)
class _Cursor:
    """The offset and number of the next line, and the line up to which quotes were followed."""

    at: int
    line: int
    searched: int = 0


class Table:
    """A table whose cells are separated by tabs, commas, semicolons, bars or spaces.

    The heading is optional. Title rows above it, repeats of it, empty rows, Excel's `sep=` line and
    comments ('# ...') are skipped.

    Args:
        known: Counts the columns that the caller knows among a line's `column_name`s. It returns 0
            unless they make a heading.
        form: A sentence on how to write a row, which is the remedy in messages about one.
        needs_heading: Whether only a heading can say what a cell means.

    Attributes:
        heading: The titles of the columns, or [] if there are none.
        names: The titles as `column_name` gives them.
        line: The number of the heading's line, or else of the first row's.
        width: The number of cells in that line, or 0 for a file with no row.
    """

    def __init__(
        self, path: Path, known: Callable[[list[str]], int], form: str, needs_heading: bool = False
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
        self.path, self._form, self._needs_heading = path, form, needs_heading
        self._text, self._start, self.line = read_text(path), 0, 1
        self.heading: list[str] = []
        self.separator, self.width = "", 0
        self._commented: list[str] | None = []  # Lines that look like rows, to warn of.
        if not self._find_heading(known):
            self._find_first_row()
        self.names = [column_name(title) for title in self.heading]

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def malformed(self, line: int, cells: Sequence[str], problem: str = "found") -> UserError:
        row = " ".join(cells).strip()
        shown = repr(row if len(row) <= 120 else row[:120] + "...")
        return self._error(f"{self.place(line)}: {problem} {shown}.", self._form)

    def position(self, *names: str) -> int | None:
        """The column of the first of these names that the heading has."""
        name = next((name for name in names if name in self.names), None)
        if name is not None and self.names.count(name) > 1:
            cause = f"{self.place(self.line)} has two '{name}' columns."
            raise self._error(cause, "Remove or rename one.")
        return None if name is None else self.names.index(name)

    def number(self, cell: str) -> float:
        """Reads a number with a decimal point or comma, or raises ValueError with the remedy."""
        if "," in cell and self.separator == " " and not self.heading:  # As in Kaldi's tables.
            raise ValueError("Write it with a decimal point, as in 3.5")
        # Spreadsheets separate with semicolons exactly where they write decimal commas.
        if "," in cell and self.separator != ";" and _MAYBE_THOUSANDS.fullmatch(cell):
            raise ValueError(f"Write {cell.replace(',', '.')} or {cell.replace(',', '')}")
        try:
            return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            raise ValueError("Write a plain number, such as 3.5") from None

    def rows(self, used: Collection[int] | None = None, raw: bool = False) -> Iterator[Row]:
        """Yields each row with a stripped cell for each title, or else with its non-empty cells.

        A stray quote is refused only in the `used` columns, which are by default all. `raw` keeps
        the apostrophe that `as_plain_text` puts before a name.
        """
        cursor = self._cursor()
        while cursor.at < len(self._text):
            yield from self._rows_up_to(block_end(self._text, cursor.at), cursor, used, raw)
        self._warn_of_comments()

    def columns(
        self, filled: Sequence[int], optional: Sequence[int] = ()
    ) -> Iterator[tuple[Sequence[int], list[list[str]]]]:
        """Yields the line numbers and these columns, block by block. It is fast for millions.

        A cell of a `filled` column must not be empty.
        """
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

    def _error(self, cause: str, remedy: str) -> UserError:
        return UserError(cause, remedy, path=self.path, code="malformed_file")

    def _cursor(self) -> _Cursor:
        return _Cursor(self._start, self.line + bool(self.heading))

    def _lines_from(self, start: int) -> Iterator[str]:
        while start < len(self._text):
            stop = line_end(self._text, start)
            yield self._text[start:stop]
            start = stop + 1

    def _find_heading(self, known: Callable[[list[str]], int]) -> bool:
        """Takes the likeliest of the first lines as the heading. Returns whether there is one."""
        lines = ["", *islice(self._lines_from(0), _MAX_TITLE_LINES + 1)]  # Counted from 1.
        best = None
        for number, line in enumerate(lines[: _MAX_TITLE_LINES + 1]):
            is_comment = _COMMENT.match(line) and not self._needs_heading  # NumPy writes '# a,b'.
            if is_comment or len(line) > _MAX_HEADING_LENGTH:
                continue
            splits = {mark: _split(line, mark)[0] for mark in _SEPARATORS}
            counts = {mark: known([*map(column_name, splits[mark])]) for mark in _SEPARATORS}
            separator = max(counts, key=counts.__getitem__)
            count, cells = counts[separator], splits[separator]
            if not count:
                continue
            above = {len(_filled(earlier, separator)) for earlier in lines[1:number]}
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
        rows = [str(number) for number in range(1, self.line) if self._is_like_a_row(lines[number])]
        if rows:
            warning = "%s: skipped %s above the heading on line %d, as titles: line %s."
            log.warning(warning, self.path, counted(len(rows), "row"), self.line, some_of(rows))
        return True

    def _is_like_a_row(self, line: str) -> bool:
        cells = _filled(line, self.separator)
        is_wide = len(cells) == self.width or (len(cells) > 1 and self.separator != " ")
        return is_wide and not _COMMENT.match(line) and not _DECLARED_SEPARATOR.fullmatch(line)

    def _find_first_row(self) -> None:
        # With no heading, only a lone cell with an empty row below it shows itself as a title.
        if found := _TITLE_AND_FIRST_ROW.match(self._text):
            mark = _separator_of(found[2])
            if mark in ",;|" and len(_filled(found[1], mark)) == 1 < len(_filled(found[2], mark)):
                log.warning("%s: skipped line 1 as a title.", self.path)
                self._start, self.line = found.end(1) + 1, 2
        for line in self._lines_from(self._start):
            if declared := _DECLARED_SEPARATOR.fullmatch(line.strip(" ")):
                self.separator = declared[1]
            elif line.strip().strip(",;") and not _COMMENT.match(line):
                separator = self.separator or _separator_of(line.strip())
                if cells := _filled(line, separator):
                    self.separator, self.width = separator, len(cells)
                    return
            self._start, self.line = self._start + len(line) + 1, self.line + 1

    def _plain_columns(self, block: str, used: Sequence[int]) -> list[list[str]] | None:
        """Splits a block of plain lines into columns all at once. None if a line needs `rows`."""
        has_marks = '"' in block or ("'" in block and self.separator != " ")
        if has_marks or ("#" in block and re.search(r"^[^\S\n]*#", block, re.MULTILINE)):
            return None
        # Each line end becomes a cell of its own, "\0", which shows whether all rows are whole.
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
                elif self.separator not in "\t ":  # Between those, quotes are often plain text.
                    self._refuse_unless_harmless(number, cells, unclosed, used)
            cursor.at, cursor.line = start + len(line) + 1, cursor.line + 1
            if is_comment or not any(cells) or cells == self.heading:  # As in concatenated files.
                continue
            if len(cells) == 1 < self.width and self.separator == "\t":
                words = _split(line, " ")[0]  # A line typed among those that a program wrote.
                cells = words if len(words) == self.width or not self.heading else cells
            if not self.heading:
                cells = list(filter(None, cells)) if "" in cells else cells
            elif len(cells) < self.width:
                cells += [""] * (self.width - len(cells))
            elif self._needs_heading and any(cells[self.width :]):
                sizes = f"{len(cells)} cells, and the heading has {self.width}"
                remedy = "Put double quotes around any cell that holds the separator."
                raise self._error(f"{self.place(number)} has {sizes}.", remedy)
            is_guarded = not raw and self.separator != " " and "'" in line
            yield number, list(map(without_guard, cells)) if is_guarded else cells

    def _is_comment(self, line: str, cells: list[str], number: int) -> bool:
        """'#1.wav' may be a name, so with no space after '#' only a short line is a comment."""
        has_more = any(cells[1:])
        is_short = self._needs_heading and (len(cells) < self.width or not has_more)
        is_comment = bool(_COMMENT.match(line)) or (is_short and line.lstrip().startswith("#"))
        if is_comment and has_more and self.separator != " " and self._commented is not None:
            self._commented.append(str(number))
        return is_comment

    def _warn_of_comments(self) -> None:
        if self._commented:
            lines = some_of(self._commented)
            log.warning("%s: skipped as a comment, for its '#': line %s.", self.path, lines)
        self._commented = None  # Warn once, however often the table is read.

    def _record_of_several_lines(self, cursor: _Cursor) -> str | None:
        """The row at the cursor, if its quotes hold line ends and are not strays in two rows."""
        if not self.heading or cursor.line < cursor.searched:
            return None
        # csv refuses spaces after a closing quote, so it is shown the lines without them.
        padding = re.compile(rf'" +(?=[{self.separator}]|$)')
        unpadded = (padding.sub('"', line) for line in self._lines_from(cursor.at))
        row, line_count = _parse_row(unpadded, self.separator)
        if row is None:
            cursor.searched = cursor.line + line_count - 1
        if row is None or line_count == 1:
            return None
        cursor.searched = cursor.line + line_count
        record = list(islice(self._lines_from(cursor.at), line_count))
        lines = [line.split(self.separator) for line in record]
        files = sum(any(map(_FILE_NAME.search, cells)) for cells in lines)
        wide = sum(len(cells) >= max(2, self.width - 1) for cells in lines)
        are_rows = files > 1 or (wide > 1 and not (files and self._needs_heading))
        return None if are_rows else "\n".join(record)

    def _refuse_unless_harmless(
        self, line: int, cells: list[str], unclosed: list[int], used: Collection[int] | None
    ) -> None:
        if used is None or len(cells) != self.width or any(at in used for at in unclosed):
            cause = f"{self.place(line)} has a quote that is not closed at the end of its cell."
            raise self._error(cause, "Close it, and double any quote inside a quoted cell.")


def column_name(title: str) -> str:
    """'Speaker ID', 'speaker_id' and 'speakerId' are all 'speakerid'."""
    return "".join(re.findall(r"[^\W_]+", title.lower()))


def quoted(name: str) -> str:
    """`name` as one cell of a line with spaces between its cells."""
    if not name or _UNWRITABLE.search(name):
        raise UserError(f"The id {name!r} is not one line of text.", "Rename it.")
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
        cells = [cell.strip() for cell in line.split("\t")]
        is_quoted = [len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells]
        unclosed = [at for at, cell in enumerate(cells) if cell[:1] == '"' and not is_quoted[at]]
        for at in compress(range(width), is_quoted):
            cells[at] = cells[at][1:-1].replace('""', '"').strip()
        return cells, unclosed
    has_other_spaces = separator == " " and not line.isprintable()  # csv takes one separator.
    row, _ = _parse_row([line.strip(" ")], separator)
    if row is None or has_other_spaces:
        return _split_cell_by_cell(line, separator)
    return row if separator == " " else [cell.strip() for cell in row], []


def _split_cell_by_cell(line: str, separator: str) -> tuple[list[str], list[int]]:
    """Splits a line that csv refuses as a whole. A cell that csv refuses is taken as plain text."""
    boundary = r"(?<=\s)" if separator == " " else f"(?<=[{separator}])"
    parts = re.split(boundary, line + separator)[:-1]  # Each part ends with its separator.
    cells: list[str] = []
    unclosed, at = [], 0
    while at < len(parts):
        row, end = None, at + 1
        if parts[at].lstrip(" ").startswith('"'):
            quotes = parts[at].count('"')
            while quotes % 2 and end < len(parts):  # A quoted cell has an even number of quotes.
                quotes, end = quotes + parts[end].count('"'), end + 1
            row, _ = _parse_row(["".join(parts[at:end])[:-1].strip(" ")], separator)
            if row is None:
                unclosed.append(len(cells))
        if row is not None:
            cells.append(row[0] if separator == " " else row[0].strip())
        elif separator != " " or parts[at].strip():
            cells.append(parts[at][:-1].strip())
        at = at + 1 if row is None else end
    return cells, unclosed


def _parse_row(lines: Iterable[str], separator: str) -> tuple[list[str] | None, int]:
    """The first row's cells, or None if its quoting is invalid, and the number of lines read."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return None, reader.line_num


def _filled(line: str, separator: str) -> list[str]:
    return list(filter(None, _split(line, separator)[0]))


def _separator_of(line: str) -> str:
    """The separator of a table without a heading, judged from its first row."""
    bare = re.sub(r'"[^"]*"', "x", line)
    if "\t" in bare:
        return "\t"
    # Ids may hold commas and spaces alike: the one that cuts the line into more parts separates.
    for separator in ";,":
        parts = [part.strip() for part in bare.split(separator)]
        # A label or a number at one end shows that this is not one long path.
        is_labelled = len(parts) > 2 and (parts[0].isalnum() or parts[-1].isalnum())
        if is_labelled or len(parts) > len(separator.join(parts).split()):
            return separator
    return "|" if "|" in bare and " " not in bare.replace(" | ", "|") else " "
