import contextlib
import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk.base.errors import UserError
from tfspk.evaluation.backends import write_backend
from tfspk.scoring.backend import (
    Backend,
    Plda,
    read_mean,
    read_plda,
    read_transform,
)
from tfspk.scoring.embeddings import Embeddings, Output, read_embeddings
from tfspk.scoring.ids import id_array

SMALL = Embeddings(id_array(["zoë/1.wav", "b"]), np.array([[1, 2.5], [-3, 4]], np.float32))
MODEL = Plda(np.array([0.1, -1e-9]), np.array([[1 / 3, 2], [3, 4]]), np.array([2.0, 0.5]))
DAMAGE = st.lists(st.tuples(st.floats(0, 0.999), st.binary(max_size=2)), min_size=1, max_size=3)


@pytest.mark.parametrize("name", ["e.npz", "e.NPZ", "e.ark"])
def test_embeddings_round_trip(tmp_path, name):
    Output.parse(str(tmp_path / name)).write(SMALL)
    again = read_embeddings(tmp_path / name)
    assert list(again.ids) == list(SMALL.ids)
    np.testing.assert_equal(again.vectors, SMALL.vectors)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": SMALL.ids, "embeddings": SMALL.vectors}, "pickled"),
        ({"ids": ["a"], "vectors": [[1.0]]}, "no array 'embeddings', only: ids, vectors"),
        ({"ids": ["a"], "embeddings": [[1.0], [2.0]]}, r"\(2, 1\)"),
        ({"ids": ["a", "a"], "embeddings": [[1.0], [2.0]]}, "several embeddings for a"),
        ({"ids": ["a", "b"], "embeddings": [[1.0], [np.nan]]}, "NaN or infinity for b"),
    ],
)
def test_npz_refusals(tmp_path, arrays, message):
    np.savez(tmp_path / "e.npz", **arrays)
    with pytest.raises(UserError, match=message) as refused:
        read_embeddings(tmp_path / "e.npz")
    assert (refused.value.code, refused.value.path) == ("malformed_file", str(tmp_path / "e.npz"))
    assert refused.value.remedy
    assert str(tmp_path) not in refused.value.message


def test_an_absurd_header_allocates_nothing(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<U9", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "e.npz", "w") as archive:
        archive.writestr("ids.npy", header.getvalue())
    with pytest.raises(UserError, match=r"ids claims \(1000000000000,\).* has 0 bytes"):
        read_embeddings(tmp_path / "e.npz")


def test_a_script_runs_no_command(written, tmp_path):
    with pytest.raises(UserError, match="line 1"):
        read_embeddings(written(f"a touch {tmp_path}/ran |\n", "e.scp"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", [False, True])
def test_kaldi_objects_round_trip(tmp_path, text):
    write_backend(tmp_path, Backend(transform=MODEL.transform, plda=MODEL), text)
    np.testing.assert_equal(vars(read_plda(tmp_path / "plda")), vars(MODEL))
    np.testing.assert_allclose(
        read_transform(tmp_path / "transform.mat"), MODEL.transform, rtol=1e-7
    )
    with pytest.raises(UserError, match=r"not a mean vector.*expected a vector"):
        read_mean(tmp_path / "transform.mat")
    with pytest.raises(UserError, match="expected <Plda>"):
        read_plda(tmp_path / "transform.mat")


@pytest.mark.parametrize(
    ("name", "write", "read"),
    [
        ("e.npz", lambda path: Output.parse(str(path)).write(SMALL), read_embeddings),
        ("plda", lambda path: write_backend(path.parent, Backend(plda=MODEL)), read_plda),
        ("plda", lambda path: write_backend(path.parent, Backend(plda=MODEL), True), read_plda),
    ],
)
@given(damage=DAMAGE)
def test_damaged_files_are_read_or_refused(tmp_path, name, write, read, damage):
    write(tmp_path / name)
    content = bytearray((tmp_path / name).read_bytes())
    for share, replacement in damage:
        at = int(share * len(content))
        content[at : at + 1] = replacement
    (tmp_path / name).write_bytes(content)
    with contextlib.suppress(UserError):
        read(tmp_path / name)


def test_kaldis_own_files_are_rewritten_byte_for_byte(kaldi, tmp_path):
    transform, plda = read_transform(kaldi / "transform.mat"), read_plda(kaldi / "plda")
    write_backend(tmp_path, Backend(transform=transform, plda=plda))
    for name in ("plda", "transform.mat"):
        assert (tmp_path / name).read_bytes() == (kaldi / name).read_bytes()
    text, binary = read_plda(kaldi / "plda.txt"), read_plda(kaldi / "plda")
    np.testing.assert_allclose(text.transform, binary.transform, rtol=1e-6)
    np.testing.assert_allclose(read_mean(kaldi / "train.scp"), read_mean(kaldi / "mean.vec"), 1e-5)


def test_an_hdf5_transform_is_told_how_to_convert(written):
    with pytest.raises(UserError, match=r"is an HDF5 file.*h5py"):
        read_transform(written(b"\x89HDF\r\n\x1a\n" + bytes(40), "transform.h5"))
