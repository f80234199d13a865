"""The ways in which people, programs and spreadsheets save one table."""

import csv
import io
from dataclasses import dataclass

from hypothesis import strategies as st


@dataclass
class Dialect:
    separator: str
    quoting: int
    encoding: str
    newline: str
    case: str
    title: bool
    declared: bool
    empty_rows: bool
    padded: bool

    def write(self, path, heading, rows):
        """A table without a heading gets no title."""
        width = len(rows[0]) + self.padded
        gap = [[""] * width if self.separator != " " else []] * self.empty_rows
        table = [[getattr(title, self.case)() for title in heading]] if heading else []
        table += [line for row in rows for line in (list(row), *gap)]
        text = io.StringIO()
        if self.declared and self.separator != " ":
            text.write(f"sep={self.separator}\n")
        if self.title and heading:
            text.write("Audio file and speaker list for the test\n\n")
        writer = csv.writer(
            text, delimiter=self.separator, quoting=self.quoting, lineterminator="\n"
        )
        pad = [""] * (self.padded and self.separator != " ")
        writer.writerows(row + pad if any(row) else row for row in table)
        path.write_text(text.getvalue(), self.encoding, newline=self.newline)
        return path


DIALECTS = st.builds(
    Dialect,
    st.sampled_from(",;\t| "),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["lower", "upper", "title"]),
    *[st.booleans()] * 4,
)
# Without a heading, only the first row can show the separator.
PLAIN_NAMES = st.text("abé/._", max_size=5).map(lambda text: f"x{text}x")
NAMES = st.text("abé,;|\"' #", max_size=5).map(lambda text: f"x{text}x") | PLAIN_NAMES
