import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk.base import text
from tfspk.base.errors import UserError
from tfspk.base.text import numbered_lines, read_start, read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lines_are_the_same_however_saved(tmp_path, encoding, newline):
    path = tmp_path / "table"
    path.write_bytes("a José  \n\n\tb\tZoë\n".replace("\n", newline).encode(encoding))
    assert list(numbered_lines(path)) == [(1, "a José"), (3, "b\tZoë")]
    assert read_start(path).startswith("a Jos")


def test_marks_of_joined_files_are_dropped(tmp_path):
    (tmp_path / "table").write_bytes("a\n".encode("utf-8-sig") + "b\n".encode("utf-8-sig"))
    assert read_text(tmp_path / "table") == "a\nb\n"


def test_gzip_is_unpacked_up_to_the_limit(tmp_path):
    path = tmp_path / "table.gz"
    path.write_bytes(gzip.compress(b"x" * 5000))
    assert read_text(path, max_bytes=5000) == "x" * 5000
    with pytest.raises(UserError, match="limit of 4,999 bytes"):
        read_text(path, max_bytes=4999)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"key \0BFM \4\1\0\0\0\4\1\0\0\0\x81", "not a text file"),
        (b"\xff\xfea\0b", "save it as UTF-8"),
        (b"a,b\0\nc,d\n\n\n\n", "not a text file"),
        (b"a line of text " * 4 + b"\0\n", "not a text file"),
        (b"caf\x81", "save it as UTF-8"),
        (gzip.compress(b"some text", mtime=0)[:-6], "damaged gzip"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path, raw, message):
    (tmp_path / "file").write_bytes(raw)
    with pytest.raises(UserError, match=message):
        read_text(tmp_path / "file")


@given(content=st.text("ab \n"), block=st.integers(1, 9))
def test_line_numbers_do_not_depend_on_the_block_size(tmp_path, monkeypatch, content, block):
    monkeypatch.setattr(text, "_BLOCK", block)
    (tmp_path / "file").write_text(content)
    expected = [(n, line.strip()) for n, line in enumerate(content.split("\n"), 1) if line.strip()]
    assert list(numbered_lines(tmp_path / "file")) == expected


@given(mark=st.sampled_from([b"", b"\xff\xfe", b"\x1f\x8b", b"\xef\xbb\xbf"]), raw=st.binary())
def test_any_bytes_give_text_or_an_error_that_names_the_file(tmp_path, mark, raw):
    path = tmp_path / "file"
    path.write_bytes(mark + raw)
    try:
        assert not {"\0", "\r"}.intersection(read_text(path))
    except UserError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "content", ["é\n", "bo €5\n", "u0\ta\xa0b\n", "1 a b\n", "1 aB_xQ-9z/1.wav b\n" * 400 + "Zoë\n"]
)
def test_short_files_and_few_accents(tmp_path, encoding, content):
    (tmp_path / "file").write_bytes(content.encode(encoding))
    assert read_text(tmp_path / "file") == content


def test_a_stray_byte_in_utf_8_is_named_and_garbles_nothing(tmp_path):
    (tmp_path / "file").write_bytes("a Zoë\nb José\n".encode() + b"c Jos\xe9\n")
    with pytest.raises(UserError, match="line 3: the byte 0xE9 is not UTF-8"):
        read_text(tmp_path / "file")


def test_windows_1252_that_makes_a_utf_8_letter_by_chance_is_still_read(tmp_path):
    (tmp_path / "file").write_bytes("«\xa0café\xa0»\n".encode("cp1252"))
    assert read_text(tmp_path / "file") == "«\xa0café\xa0»\n"
