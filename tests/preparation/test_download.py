import hashlib
import io
import stat
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk.base.errors import UserError
from tfspk.cli.prepare import main
from tfspk.preparation.download import DOWNLOADS, CorpusArchive, Download, download, unpack

CONTENT = np.random.default_rng(0).bytes(5000)


def tar_of(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for member in members:
            if isinstance(member, str):
                member = tarfile.TarInfo(member)
                member.size = len(CONTENT)
            tar.addfile(member, io.BytesIO(CONTENT))
    return buffer.getvalue()


def zip_of(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for member in members:
            zipped.writestr(member, CONTENT)
    return buffer.getvalue()


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers["Range"])
        if self.path not in server.files:
            return self.send_error(404)
        body, start = server.files[self.path], 0
        if self.headers["Range"] and server.resumes:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            if start >= len(body):
                return self.send_error(416)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        return self.wfile.write(body[start:][: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Serves one small archive. Each of `cuts` breaks a reply off after that many bytes."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("tfspk.preparation.download._CHUNK_BYTES", 500)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body = tar_of("set/part/a/1.wav", "set/LICENSE")
        server.files = {"/7/set.tar.gz": server.body}
        server.ranges, server.cuts, server.resumes = [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        checksum = f"sha256:{hashlib.sha256(server.body).hexdigest()}"
        archive = CorpusArchive("7/set.tar.gz", checksum, "set/part")
        monkeypatch.setitem(DOWNLOADS, "set", Download((archive,), {"data": "set/part"}))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetch(server, folder):
    assert download("set", folder, mirror=server.url) == {"data": folder / "set/part"}
    assert (folder / "set/part/a/1.wav").read_bytes() == CONTENT


def test_a_download_is_unpacked_and_not_fetched_twice(server, tmp_path):
    fetch(server, tmp_path)
    fetch(server, tmp_path)
    assert files_in(tmp_path) == ["set/LICENSE", "set/part/a/1.wav"]
    assert server.ranges == [None]


def test_a_broken_connection_is_resumed_at_once_or_by_the_next_command(server, tmp_path):
    server.cuts = [1000, 500, 0]
    with pytest.raises(UserError, match=r"beyond byte 1,500.*again to resume"):
        fetch(server, tmp_path)
    fetch(server, tmp_path)
    assert server.ranges == [None, "bytes=1000-", "bytes=1500-", "bytes=1500-"]


def test_a_server_that_cannot_resume_starts_over(server, tmp_path):
    server.cuts, server.resumes = [1000], False
    fetch(server, tmp_path)


def test_a_download_stopped_after_its_last_byte_is_used(server, tmp_path):
    (tmp_path / "set.tar.gz.partial").write_bytes(server.body)
    fetch(server, tmp_path)
    assert server.ranges == [f"bytes={len(server.body)}-"]


def test_a_wrong_checksum_leaves_nothing(server, tmp_path):
    server.files["/7/set.tar.gz"] = other = tar_of("set/part/other.wav")
    with pytest.raises(UserError, match=f"checksum {hashlib.sha256(other).hexdigest()}, not"):
        fetch(server, tmp_path)
    assert files_in(tmp_path) == []


def test_an_archive_that_the_user_brought_is_checked_and_never_deleted(server, tmp_path):
    archive = tmp_path / "set.tar.gz"
    archive.write_bytes(b"something else")
    with pytest.raises(UserError, match="Move it away"):
        fetch(server, tmp_path)
    assert archive.read_bytes() == b"something else"
    archive.write_bytes(server.body)
    fetch(server, tmp_path)
    assert archive.exists()
    assert server.ranges == []


def test_a_missing_file_and_a_mirror_that_is_no_address_are_named(server, tmp_path):
    with pytest.raises(UserError, match=r"/x/7/set\.tar\.gz answered 404"):
        download("set", tmp_path, mirror=server.url + "/x/")
    with pytest.raises(UserError, match="'nowhere' is not a web address"):
        download("set", tmp_path, mirror="nowhere")


@pytest.mark.parametrize("name", DOWNLOADS)
def test_the_command_names_a_flag_for_each_folder(name, server, tmp_path, monkeypatch, capsys):
    archives, uses = [], DOWNLOADS[name].uses
    for archive in DOWNLOADS[name].archives:
        pack = zip_of if archive.path.endswith(".zip") else tar_of
        body = pack(*(f"{part}/1.wav" for part in uses.values() if part.startswith(archive.folder)))
        server.files[f"/{archive.path}"] = body
        checksum = f"md5:{hashlib.md5(body).hexdigest()}"
        archives.append(CorpusArchive(archive.path, checksum, archive.folder))
    monkeypatch.setitem(DOWNLOADS, name, Download(tuple(archives), uses))
    assert main(["--download", name, "--mirror", server.url, str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    for use, part in uses.items():
        flag = f"--set {use}=" if use.startswith("augment") else f"--{use} "
        assert f"{flag}{tmp_path / part}" in printed
        assert (tmp_path / part / "1.wav").read_bytes() == CONTENT


def tar_link(kind):
    member = tarfile.TarInfo("set/link")
    member.type, member.linkname = kind, "../outside"
    return member


def zip_link():
    member = zipfile.ZipInfo("set/link")
    member.external_attr = stat.S_IFLNK << 16
    return member


@pytest.mark.parametrize(
    ("pack", "member"),
    [
        (tar_of, "../escaped"),
        (tar_of, "set/../../escaped"),
        (tar_of, "{tmp}/escaped"),
        (tar_of, tar_link(tarfile.SYMTYPE)),
        (tar_of, tar_link(tarfile.LNKTYPE)),
        (tar_of, tar_link(tarfile.FIFOTYPE)),
        (zip_of, "../escaped"),
        (zip_of, "{tmp}/escaped"),
        (zip_of, zip_link()),
    ],
)
def test_an_entry_that_could_leave_the_folder_is_refused(pack, member, tmp_path):
    member = member.format(tmp=tmp_path) if isinstance(member, str) else member
    (tmp_path / "archive").write_bytes(pack("set/good", member))
    with pytest.raises(UserError, match="was not unpacked: its entry"):
        unpack(tmp_path / "archive", "set", tmp_path / "out/set")
    assert files_in(tmp_path) == ["archive"]


def test_an_entry_that_claims_more_than_the_disk_holds_is_refused(tmp_path):
    member = tarfile.TarInfo("set/huge")
    member.size = 10**18
    (tmp_path / "archive").write_bytes(member.tobuf(tarfile.GNU_FORMAT))
    with pytest.raises(UserError, match="Unpacking set/huge needs"):
        unpack(tmp_path / "archive", "set", tmp_path / "set")


@pytest.mark.parametrize("pack", [tar_of, zip_of])
def test_what_a_killed_unpacking_left_is_not_taken_for_the_corpus(pack, tmp_path):
    (tmp_path / ".set.unpacking/set").mkdir(parents=True)
    (tmp_path / ".set.unpacking/set/half").write_bytes(CONTENT[:10])
    (tmp_path / "archive").write_bytes(pack("set/a/1.wav"))
    unpack(tmp_path / "archive", "set", tmp_path / "set")
    assert files_in(tmp_path) == ["archive", "set/a/1.wav"]


def test_an_archive_cannot_choose_its_files_permissions(tmp_path):
    member = tarfile.TarInfo("set/a")
    member.size, member.mode = len(CONTENT), 0o4777
    (tmp_path / "archive").write_bytes(tar_of(member))
    unpack(tmp_path / "archive", "set", tmp_path / "set")
    assert (tmp_path / "set/a").stat().st_mode == (tmp_path / "archive").stat().st_mode


@given(pack=st.sampled_from([tar_of, zip_of]), size=st.integers(0, 4900))
def test_a_truncated_archive_leaves_nothing(pack, size, tmp_path):
    (tmp_path / "archive").write_bytes(pack("set/a", "set/b")[:size])
    with pytest.raises(UserError, match="archive is damaged"):
        unpack(tmp_path / "archive", "set", tmp_path / "set")
    assert [path.name for path in tmp_path.iterdir()] == ["archive"]
