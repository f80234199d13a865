import pickle
import struct

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus
from tfspk.corpus.kaldi import read_ark, write_ark


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("mfcc30.CM.ark", "mfcc30.CM.decoded.ark"),
        ("mfcc30.CM2.ark", "mfcc30.CM2.decoded.ark"),
        ("mfcc30.CM3.ark", "mfcc30.CM3.decoded.ark"),
        ("mfcc30.txt.ark", "mfcc30.ark"),
        ("cmvn_double.ark", "cmvn_double.ark"),
        ("vad.ark", "vad.ark"),
    ],
)
def test_archives_decode_as_kaldi_does(real_data, name, reference):
    found = dict(read_ark(real_data / "kaldi" / name))
    expected = dict(kaldiio.load_ark(str(real_data / "kaldi" / reference)))
    assert list(found) == list(expected)
    for key, values in expected.items():
        assert (found[key].dtype, found[key].shape) == (values.dtype, values.shape)
        np.testing.assert_allclose(found[key], values, atol=1e-4)


def test_text_may_start_with_a_whole_number_and_have_crlf(tmp_path):
    (tmp_path / "a.ark").write_bytes(b"v  [ 1 2.5 ]\r\n\r\nm\t[\r\n 0 1e-3 \r\n 2 3 ]\r\ne [ ]\r\n")
    found = dict(read_ark(tmp_path / "a.ark"))
    assert found["v"].tolist() == [1, 2.5]
    np.testing.assert_allclose(found["m"], [[0, 1e-3], [2, 3]])
    assert found["e"].size == 0


@given(
    shape=st.lists(st.integers(1, 20), min_size=1, max_size=2),
    dtype=st.sampled_from([np.float32, np.float64]),
    compress=st.booleans(),
    scale=st.sampled_from([0, 1]),
)
def test_what_is_written_reads_back(tmp_path, shape, dtype, compress, scale):
    values = (3 + scale * np.random.default_rng(0).uniform(-1, 1, shape)).astype(dtype)
    ark, scp = tmp_path / "a.ark", tmp_path / "a.scp"
    write_ark(ark, scp, [("é", values), ("b", -values)], compress)
    for found in (dict(read_ark(ark)), kaldiio.load_scp(str(scp))):
        assert list(found) == ["é", "b"]
        np.testing.assert_allclose(found["b"], -values, atol=0.02 if compress else 0, rtol=0)


@pytest.mark.parametrize("keys", [["a b"], [""], ["a\n"], ["a", "a"]])
def test_bad_keys_are_refused_and_nothing_is_written(tmp_path, keys):
    with pytest.raises(UserError, match="Rename"):
        write_ark(tmp_path / "a.ark", tmp_path / "a.scp", [(key, np.ones(2)) for key in keys])
    assert not list(tmp_path.iterdir())


def test_pickles_are_refused_unopened(tmp_path, monkeypatch, write_files):
    (tmp_path / "a.ark").write_bytes(b"u PKL" + pickle.dumps(np.ones((2, 2))))
    monkeypatch.delattr(pickle, "load")
    with pytest.raises(UserError, match="never unpickled"):
        list(read_ark(tmp_path / "a.ark"))
    with pytest.raises(UserError, match="never unpickled"):
        open_corpus(write_files(feats_scp="u a.ark:2", utt2spk="u s"))


@pytest.mark.parametrize("name", ["touch ran |", "| touch ran"])
def test_a_path_is_never_run(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="No such file"):
        list(read_ark(name))
    write_ark(tmp_path.joinpath(name).relative_to(tmp_path), None, [("u", np.ones(2))])
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("rows", [2**31 - 1, -5])
def test_an_absurd_size_is_refused(tmp_path, rows):
    (tmp_path / "a.ark").write_bytes(b"u \0BFM " + struct.pack("<bibi", 4, rows, 4, 2**31 - 1))
    with pytest.raises(UserError, match=f"'u' in .* claims {rows:,} x"):
        list(read_ark(tmp_path / "a.ark"))


@pytest.mark.parametrize("form", [{}, {"compression_method": 2}, {"text": True}])
@given(place=st.integers(0, 60), damage=st.binary(max_size=4), length=st.integers(1, 300))
def test_a_damaged_archive_is_read_or_refused(tmp_path, form, place, damage, length):
    path = tmp_path / "a.ark"
    kaldiio.save_ark(str(path), dict.fromkeys("ab", np.eye(3, dtype=np.float32)), **form)
    raw = path.read_bytes()
    path.write_bytes((raw[:place] + damage + raw[place + len(damage) :])[:length])
    try:
        assert all(np.isfinite(values).all() for _, values in read_ark(path))
    except UserError as error:
        assert "a.ark" in str(error)
