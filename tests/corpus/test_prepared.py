import contextlib
import json
import shutil

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from tfspk.base.errors import UserError
from tfspk.corpus.prepared import INDEX_COLUMNS, is_prepared, read_prepared
from tfspk.preparation.demo import demo_corpus
from tfspk.preparing import prepare

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def source():
    return demo_corpus(voices=6, sessions=2, clips=1)


@pytest.fixture(scope="module")
def intact(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    prepare(source, folder)
    return folder


@pytest.fixture
def folder(intact, tmp_path):
    return shutil.copytree(intact, tmp_path / "moved")


def opens_or_is_refused(folder):
    with contextlib.suppress(UserError):
        corpus = read_prepared(folder, 16000)
        for row in range(len(corpus)):
            assert len(corpus.read(row)) == corpus.lengths[row]
            assert corpus.label_names[corpus.labels[row]] is not None


def test_any_part_of_an_utterance_is_read_from_a_moved_folder(folder, source):
    assert is_prepared(folder)
    assert not is_prepared(folder.parent)
    corpus = read_prepared(folder, 16000)
    for row in range(len(source)):
        part = corpus.read(row, 1000 * row, 777)
        assert part.dtype == np.float32
        np.testing.assert_array_equal(part, source.read(row)[1000 * row :][:777])


def test_one_side_can_be_used_without_the_rest(folder, tmp_path):
    assert len(read_prepared((folder / "valid").rename(tmp_path / "alone"), 16000)) == 4


@pytest.mark.parametrize("rate", [8000, 22050])
def test_audio_is_converted_to_the_rate_asked_for(rate, intact, source, caplog):
    corpus = read_prepared(intact, rate)
    assert ("upsampled" in caplog.text) == (rate > 16000)
    assert (corpus.content.sample_rate, corpus.origin(0).sample_rate) == (rate, 16000)
    expected = soxr.resample(source.read(3), 16000, rate)
    assert abs(corpus.lengths[3] - len(expected)) <= 1
    assert len(corpus.read(3)) == corpus.lengths[3]
    for start in (0, 5001, len(expected) - 901):
        np.testing.assert_allclose(corpus.read(3, start, 900), expected[start:][:900], atol=1e-4)


@pytest.mark.parametrize("side", ["", "train", "valid"])
def test_an_unfinished_folder_is_recognised_and_refused(side, folder):
    (folder / "tfspk-unfinished").mkdir()
    (folder / side / "prepared.json").unlink()
    assert is_prepared(folder / side)
    with pytest.raises(UserError, match="run the command again"):
        read_prepared(folder / side, 16000)


def test_a_truncated_or_missing_shard_is_named_at_opening_and_at_reading(folder):
    opened = read_prepared(folder / "valid", 16000)
    shard = folder / "valid/00000-of-00001.tfrecord"
    size = shard.stat().st_size
    shard.write_bytes(shard.read_bytes()[:100])
    with pytest.raises(UserError, match=f"{shard} is truncated: it has 100 bytes, not {size:,}"):
        read_prepared(folder, 16000)
    with pytest.raises(UserError, match=f"{shard} is truncated"):
        opened.read(0)
    shard.unlink()
    with pytest.raises(UserError, match=f"{shard} is missing"):
        read_prepared(folder, 16000)
    with pytest.raises(UserError, match=f"Cannot read {shard}"):
        opened.read(0)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("offset", -1),
        ("offset", 2**62),
        ("length", 0),
        ("length", 2**62),
        ("shard", 2),
        ("label", 6),
        ("session", -2),
        ("weight", np.nan),
    ],
)
def test_an_impossible_index_entry_is_named(column, value, folder, source):
    index = np.load(folder / "index.npy")
    index[column][5] = value
    np.save(folder / "index.npy", index)
    with pytest.raises(UserError, match=f"{source.ids[5]} has the impossible {column} {value}"):
        read_prepared(folder, 16000)


def test_an_index_is_never_unpickled(folder):
    class Trap:
        def __reduce__(self):
            return (folder / "sprung").touch, ()

    np.save(folder / "index.npy", np.array([Trap()] * 12), allow_pickle=True)
    with pytest.raises(UserError, match=r"index\.npy is damaged"):
        read_prepared(folder, 16000)
    assert not (folder / "sprung").exists()


def test_an_index_that_claims_an_absurd_size_is_refused(folder):
    with (folder / "index.npy").open("wb") as file:
        header = {"descr": INDEX_COLUMNS.descr, "fortran_order": False, "shape": (10**15,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UserError, match=r"expected 12 index rows, found \(1000000000000000,\)"):
        read_prepared(folder, 16000)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("prepared.json", {"format_version": 99}, "Upgrade tfspk"),
        ("prepared.json", {"audio": {"sample_rate": 0}}, "found {'sample_rate': 0}"),
        ("prepared.json", {"shard_bytes": {"../other": 1}}, "not inside the folder"),
        ("names.json", {"ids": ["same"] * 12}, "'ids' holds 'same' twice"),
    ],
)
def test_a_damaged_description_is_named(name, change, message, folder):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | change))
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_prepared(folder, 16000)


@pytest.mark.parametrize("name", ["index.npy", "names.json", "prepared.json"])
@given(place=st.floats(0, 1), patch=st.binary(max_size=8), cut=st.booleans())
def test_changed_bytes_never_give_a_traceback(name, place, patch, cut, intact, folder):
    content = (intact / name).read_bytes()
    at = int(place * len(content))
    (folder / name).write_bytes(content[:at] + patch + (b"" if cut else content[at + len(patch) :]))
    opens_or_is_refused(folder)


@pytest.mark.parametrize("name", ["names.json", "prepared.json"])
@given(data=st.data(), value=JSON)
def test_changed_values_never_give_a_traceback(name, data, value, intact, folder):
    content = json.loads((intact / name).read_text())
    content[data.draw(st.sampled_from(list(content)))] = value
    (folder / name).write_text(json.dumps(content))
    opens_or_is_refused(folder)
