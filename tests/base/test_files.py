import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tfspk.base.errors import UserError
from tfspk.base.files import locked, read_versioned, replacing, write_text, write_versioned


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


def full_disk(scratch):
    scratch.symlink_to("/dev/full")
    scratch.write_bytes(b"new")


def full_disk_inside(scratch):
    with replacing(scratch / "inner") as inner:
        full_disk(inner)


def full_disk_in_a_library(scratch):
    raise RuntimeError(f"{scratch}/variables.tempstate1; No space left on device [Op:SaveV2]")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("write", [full_disk, full_disk_inside, full_disk_in_a_library])
def test_a_full_disk_names_the_users_path_and_loses_nothing(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    write_text(path := Path("out/model.onnx"), "old")
    with (
        pytest.raises(UserError, match=r"^Cannot write out/model\.onnx: No space left on device"),
        replacing(path) as scratch,
    ):
        write(scratch)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_text(pipe, "scores")
    assert (os.read(reader, 99), pipe.is_fifo()) == (b"scores", True)
    os.close(reader)


def test_only_a_failure_of_the_output_is_blamed_on_it(tmp_path):
    write_text(tmp_path / "file", "")
    with pytest.raises(UserError, match=r"Cannot write .*/file/a/b: Not a directory"):
        write_text(tmp_path / "file/a/b", "")
    with pytest.raises(FileNotFoundError), replacing(tmp_path / "out"):
        (tmp_path / "input").read_text()


WRITER = """
import os, sys
from pathlib import Path
from tfspk.base.files import replacing

with replacing(Path(sys.argv[1])) as scratch:
    scratch.write_text(str(os.getpid()))
    print(flush=True)
    input()
"""


def test_the_next_write_clears_a_killed_writers_files_and_not_a_live_ones(tmp_path):
    path = tmp_path / "model [1].onnx"
    command, pipe = [sys.executable, "-c", WRITER, path], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe) as killed,
        subprocess.Popen(command, stdin=pipe, stdout=pipe) as live,
    ):
        killed.stdout.readline(), live.stdout.readline()
        killed.kill(), killed.wait()
        assert len(list(tmp_path.glob(".*.partial.onnx"))) == 2
        write_text(path, "ours")
        assert [file.read_text() for file in tmp_path.glob(".*.partial.onnx")] == [str(live.pid)]
        live.communicate(b"\n")
    assert [file.read_text() for file in tmp_path.iterdir()] == [str(live.pid)]


def test_a_folder_that_a_killed_writer_had_moved_aside_is_put_back(tmp_path):
    write_text(tmp_path / ".model.abc.replaced/weights", "old")
    write_text(tmp_path / ".model.abc.partial/weights", "new")
    write_text(tmp_path / ".model.abc.lock", "\0")
    with pytest.raises(RuntimeError), replacing(tmp_path / "model"):
        raise RuntimeError
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert (tmp_path / "model/weights").read_text() == "old"


def test_a_writer_that_holds_its_lock_or_is_about_to_take_it_is_left_alone(tmp_path):
    kept = {".a.held.partial": "", ".a.held.lock": "\0", ".a.new.lock": "", ".b.x.lock": "\0"}
    for name, text in kept.items():
        (tmp_path / name).write_text(text)
    with locked(tmp_path / ".a.held.lock", ""):
        write_text(tmp_path / "a", "")
    assert {path.name for path in tmp_path.iterdir()} == {"a", *kept}


def test_threads_that_write_one_file_do_not_disturb_each_other(tmp_path):
    texts = [str(number) for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(write_text, tmp_path / "a"), texts))
    (written,) = tmp_path.iterdir()
    assert written.read_text() in texts


@pytest.mark.parametrize("name", ["", "lock"])
def test_a_lock_and_a_plain_flock_exclude_each_other(tmp_path, name):
    with locked(tmp_path / name, "taken"):
        descriptor = os.open(tmp_path / name, os.O_RDONLY)
        with pytest.raises(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with pytest.raises(UserError, match="taken"), locked(tmp_path / name, "taken"):
        pass
    os.close(descriptor)
