import pytest

from tfspk.base.errors import UserError
from tfspk.base.files import read_versioned, replacing, write_text, write_versioned


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    write_text(tmp_path / "file", "old")
    with pytest.raises(RuntimeError), replacing(tmp_path / "file") as scratch:
        scratch.write_text("new")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_is_replaced_whole(tmp_path):
    write_text(tmp_path / "folder/old", "")
    with replacing(tmp_path / "folder") as scratch:
        write_text(scratch / "new", "")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["folder", "new"]


def test_a_newer_format_is_refused(tmp_path):
    write_versioned(tmp_path / "a.json", 2, {"name": "Zoë"})
    assert read_versioned(tmp_path / "a.json", newest=2) == {"name": "Zoë"}
    with pytest.raises(UserError, match="format version 2"):
        read_versioned(tmp_path / "a.json", newest=1)
