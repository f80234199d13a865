import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.dialects import DIALECTS, NAMES, PLAIN_NAMES
from tfspk.base import text
from tfspk.base.errors import UserError
from tfspk.base.tables import Table


def opened(path, content=None, needs_heading=True):
    if content is not None:
        path.write_text(content)
    return Table(path, lambda names: 2 * ({"path", "who"} <= set(names)), "", needs_heading)


def by_columns(table, width):
    return [
        (line, cells)
        for lines, columns in table.columns(range(width))
        for line, *cells in zip(lines, *columns, strict=True)
    ]


@pytest.mark.parametrize(("heading", "names"), [(["path", "who", "x"], NAMES), ([], PLAIN_NAMES)])
@given(dialect=DIALECTS, block=st.sampled_from([1, 20, 999]), data=st.data())
def test_any_dialect_reads_back(tmp_path, monkeypatch, heading, names, dialect, block, data):
    rows = data.draw(st.lists(st.lists(names, min_size=3, max_size=3), min_size=1, max_size=4))
    table = opened(dialect.write(tmp_path / "table", heading, rows), needs_heading=bool(heading))
    monkeypatch.setattr(text, "_BLOCK", block)
    found = [(line, cells[:3]) for line, cells in table.rows()]
    assert [cells for _, cells in found] == rows
    assert by_columns(table, 3) == found


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("extension", [".wav", ""])
def test_rows_between_stray_quotes_are_read(tmp_path, separator, extension):
    content = 'path,who,text\na@,al,"We leave\nb@,bo,Nobody\nc@,cy,a coat."\nd@,di\n'
    table = opened(tmp_path / "table", content.replace(",", separator).replace("@", extension))
    found = [(line, cells[1]) for line, cells in table.rows([0, 1])]
    assert found == [(2, "al"), (3, "bo"), (4, "cy"), (5, "di")]


def test_a_stray_quote_in_a_used_column_is_refused(tmp_path):
    table = opened(tmp_path / "table", 'path,who\na.wav,"al\nb.wav,bo"\n')
    with pytest.raises(UserError, match="line 2 has a quote that is not closed"):
        list(table.rows([0, 1]))


@pytest.mark.parametrize("separator", ",\t")
def test_a_quoted_cell_may_hold_line_ends(tmp_path, separator):
    content = 'path|text|who\na.wav|"Well, yes\n\nno, ""no"", no"|al\nb.wav|x|bo\n'
    table = opened(tmp_path / "table", content.replace("|", separator))
    first, second = table.rows()
    assert first == (2, ["a.wav", 'Well, yes\n\nno, "no", no', "al"])
    assert second == (5, ["b.wav", "x", "bo"])


def test_what_is_skipped_and_looks_like_a_row_is_named(tmp_path, caplog):
    table = opened(tmp_path / "t", "Title\na.wav,al\npath,who\n# b.wav,bo\n#1.wav,cy\npath,who\n")
    assert list(table.rows()) == [(5, ["#1.wav", "cy"])]
    assert "1 row above the heading on line 3, as titles: line 2" in caplog.messages[0]
    assert "as a comment, for its '#': line 4" in caplog.messages[1]


def test_a_later_row_is_not_taken_for_an_optional_heading(tmp_path):
    table = opened(tmp_path / "table", "a b\npath who\n", needs_heading=False)
    assert [cells for _, cells in table.rows()] == [["a", "b"], ["path", "who"]]


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ('"a, b.wav" , "al" ,"x"', "x"),
        ('"a, b.wav",al,"Hi" she said', '"Hi" she said'),
        ('"a, b.wav" ,al,"one\ntwo" ', "one\ntwo"),
        pytest.param(f'"a, b.wav",al,"{"x" * 200_000}"', "x" * 200_000, id="long"),
    ],
)
def test_quoting_that_strict_csv_refuses_is_still_read(tmp_path, line, text):
    table = opened(tmp_path / "table", f"path,who,text\n{line}\n")
    assert list(table.rows([0, 1])) == [(2, ["a, b.wav", "al", text])]
