"""What is refused before any work, and what a file system without locks allows."""

import errno
import os
import tempfile

import filelock
import pytest

from tfspk.base.errors import UserError
from tfspk.base.files import (
    all_or_none,
    check_outputs,
    check_writable,
    locked,
    refuse_existing,
    replacing,
    write_text,
)


def test_derived_names_that_exist_are_refused_unless_overwriting(tmp_path):
    (tmp_path / "a.srt").write_text("mine")
    (tmp_path / "b.srt").symlink_to("nowhere")
    names = [tmp_path / name for name in ("a.srt", "b.srt", "c.srt")]
    with pytest.raises(UserError, match=r"a.srt, \S+b.srt already exist\. .*`overwrite=True`"):
        refuse_existing(names)
    refuse_existing(names, overwrite=True)
    refuse_existing(names[2:])


def test_a_place_is_tried_without_a_trace(tmp_path, monkeypatch):
    check_writable(tmp_path / "new" / "deeper" / "a.csv", tmp_path, tmp_path / "/dev/null")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="file is not a folder"):
        check_outputs({"output": tmp_path / "file" / "a.csv"}, "output")

    def read_only(dir):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    with pytest.raises(UserError, match=r"Cannot write .*a\.csv: Read-only file system"):
        check_outputs({"output": tmp_path / "a.csv"}, "output")


def test_an_output_may_not_be_an_input_under_another_name(tmp_path):
    (tmp_path / "trials").touch()
    (tmp_path / "link").symlink_to("trials")
    with pytest.raises(UserError, match="in use"):
        check_outputs({"trials": tmp_path / "trials", "output": tmp_path / "link"}, "output")


def test_checking_and_writing_many_files_is_linear(tmp_path, monkeypatch):
    calls = {"stat": 0, "listdir": 0}

    def counted(name, function):
        def call(*arguments, **keywords):
            calls[name] += 1
            return function(*arguments, **keywords)

        return call

    inputs = [tmp_path / f"{number}.wav" for number in range(300)]
    for path in inputs:
        path.touch()
    outputs = [path.with_suffix(".rttm") for path in inputs]
    monkeypatch.setattr(os, "lstat", counted("stat", os.lstat))
    monkeypatch.setattr(os, "listdir", counted("listdir", os.listdir))
    check_outputs({"audio": inputs, "output": outputs}, "output")
    assert 0 < calls["stat"] < 100 * len(inputs)
    for path in outputs[:5]:
        write_text(path, "")
    assert calls["listdir"] == 1


def test_without_locks_a_lock_is_refused_and_a_file_is_still_written(tmp_path, monkeypatch):
    def no_locks(descriptor, blocking):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock, "lock_descriptor", no_locks)
    with pytest.raises(UserError, match=r"Cannot lock .*No locks available"), locked(tmp_path, ""):
        pass
    write_text(tmp_path / "a.txt", "text")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["text"]


def test_a_private_file_is_never_open_to_others_and_a_rewritten_one_keeps_its_mode(tmp_path):
    with replacing(path := tmp_path / "voices", private=True) as scratch:
        assert scratch.stat().st_mode & 0o777 == 0o600
        scratch.write_text("new")
    for mode in (0o600, 0o640, 0o644):
        path.chmod(mode)
        for private in (False, True):
            write_text(path, "again", private=private)
            assert path.stat().st_mode & 0o777 == mode


def test_several_files_are_written_together_or_not_at_all(tmp_path):
    def write_both(second):
        with all_or_none():
            write_text(tmp_path / "a", "new")
            write_text(tmp_path / "b", second)

    (tmp_path / "a").write_text("old")
    with pytest.raises(TypeError):
        write_both(None)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}
    write_both("too")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "new", "b": "too"}
