import gzip
import struct
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.original_formats import sequence_example, write_spknet, write_tfrecord
from tfspk.audio.waveform import Features
from tfspk.base.errors import UserError
from tfspk.corpus import companion_validation, open_corpus
from tfspk.corpus.tfrecord import masked_checksum


def spectra(frames, width=258):
    return np.random.default_rng(frames).random((frames, width), np.float32)


@pytest.fixture
def listing(tmp_path):
    return write_spknet(tmp_path, {"b": (spectra(9), [100, 7]), "a": (spectra(5), [2, 7])}, 101)


def test_the_recipes_shapes(listing):
    corpus = open_corpus(listing.parent)
    assert corpus.content == Features(258)
    assert corpus.ids.tolist() == ["tr/a.tfrecords", "tr/b.tfrecords"]
    assert corpus.label_names[:2] + corpus.label_names[-1:] == ("000", "001", "100")
    assert np.argwhere(corpus.tags).tolist() == [[0, 2], [0, 7], [1, 7], [1, 100]]
    assert corpus.labels.tolist() == [2, 7]
    assert_array_equal(corpus.read(0), spectra(5))
    assert_array_equal(corpus.read(1, 3, 4), spectra(9)[3:7])

    second = corpus.select(np.array([1]))
    assert second.label_names == corpus.label_names
    assert (second.labels.tolist(), np.flatnonzero(second.tags).tolist()) == ([7], [7, 100])


def test_reading_needs_no_tensorflow(listing):
    code = "import sys, tfspk.corpus as c; c.open_corpus(sys.argv[1]).read(0); print(*sys.modules)"
    assert b"tensorflow" not in subprocess.check_output([sys.executable, "-c", code, listing])


def test_cv_is_the_companion_of_tr_alone(listing):
    assert companion_validation(listing) is None
    valid = write_spknet(listing.parent, {"c": (spectra(4), [1])}, 101, "cv")
    assert companion_validation(listing) == companion_validation(str(listing.parent)) == valid
    assert companion_validation(valid) is None
    assert companion_validation(listing.parent / "tr") is None
    assert open_corpus(valid).label_names == open_corpus(listing).label_names


def test_sources_join_by_class_name(listing):
    other = write_spknet(listing.parent, {"c": (spectra(4), [1, 50])}, 101, "cv")
    corpus = open_corpus([listing, other], same_names="merge")
    assert [np.flatnonzero(row).tolist() for row in corpus.tags] == [[1, 50], [2, 7], [7, 100]]
    assert corpus.labels.tolist() == [1, 2, 7]


def test_a_list_of_any_name_with_comments_spaces_and_more_columns(listing):
    folder = listing.parent
    (folder / "tr").rename(folder / "my data")
    text = f'# mixtures\r\n\r\n  my data/a.tfrecords\t5\r\n"{folder}/my data/b.tfrecords" 9'
    (folder / "all.txt").write_bytes(text.encode("utf-16"))
    assert open_corpus(folder / "all.txt").lengths.tolist() == [9, 5]


@given(frames=st.integers(1, 40), width=st.integers(1, 70), start=st.integers(0, 39))
def test_any_shape_reads_back(tmp_path, frames, width, start):
    inputs = spectra(frames, width)
    corpus = open_corpus(write_spknet(tmp_path, {"a": (inputs, [1])}, 3))
    assert_array_equal(corpus.read(0, start % frames, 7), inputs[start % frames :][:7])


@given(place=st.integers(0, 999), change=st.integers(1, 255), cut=st.booleans())
def test_any_damage_is_refused(tmp_path, place, change, cut):
    listing = write_spknet(tmp_path, {"a": (spectra(3, 2), [1])}, 3)
    raw = bytearray((tmp_path / "tr/a.tfrecords").read_bytes())
    raw[place % len(raw)] ^= change
    (tmp_path / "tr/a.tfrecords").write_bytes(raw[: place % len(raw)] if cut else raw)
    with pytest.raises(UserError, match=r"a\.tfrecords is unreadable"):
        open_corpus(listing).read(0)


@given(message=st.binary(max_size=40))
def test_any_other_message_is_refused(tmp_path, message):
    write_tfrecord(tmp_path / "a.tfrecords", [message])
    (tmp_path / "tr.lst").write_text("a.tfrecords")
    with pytest.raises(UserError, match="line 1"):
        open_corpus(tmp_path)


@pytest.mark.parametrize(
    ("lists", "complaint"),
    [
        ({"inputs": spectra(2)}, r"no feature list 'labels' \(it has \['inputs'\]\)"),
        ({"inputs": spectra(2), "labels": spectra(2)}, "several steps, as for separation"),
        ({"inputs": spectra(2), "labels": [[0, 0.5]]}, "holds 0.5, and each must be 0 or 1"),
        ({"inputs": spectra(2), "labels": [[0, 0]]}, "all 0"),
        ({"inputs": [], "labels": [[1]]}, "'inputs' has no steps"),
        ({"inputs": [[1, 2], [3]], "labels": [[1]]}, "differ in width"),
        ({"inputs": spectra(2, 129), "labels": [[1]]}, "129 inputs and 1 labels, but tr/b"),
    ],
)
def test_a_wrong_example_is_named_with_its_line(listing, lists, complaint):
    write_tfrecord(listing.parent / "tr/a.tfrecords", [sequence_example(**lists)])
    with pytest.raises(UserError, match=rf"tr\.lst, line 2: .*a\.tfrecords .*{complaint}"):
        open_corpus(listing)


def test_a_wrong_file_is_named_with_its_line(listing):
    path = listing.parent / "tr/a.tfrecords"
    good, huge = path.read_bytes(), struct.pack("<Q", 2**60)
    for raw, complaint in [
        (b"", "0 bytes"),
        (good[:-9], "truncated"),
        (good * 2, "several examples"),
        (gzip.compress(good), "compressed"),
        (huge + masked_checksum(huge), "the limit is 2 GiB"),
    ]:
        path.write_bytes(raw)
        with pytest.raises(UserError, match=f"line 2: .*{complaint}"):
            open_corpus(listing)
    rejected = []
    assert open_corpus(listing, on_reject=rejected.append).tags[0, 100]
    assert [reject.id for reject in rejected] == ["tr/a.tfrecords"]


def test_a_wrong_list_is_refused(listing):
    for text, complaint in [
        ("\n", "lists no usable file"),
        ("tr/a.tfrecords\n" * 2, "line 2 repeats 'tr/a.tfrecords' of line 1"),
        ("tr/a.tfrecords\ntr/c.tfrecords", "line 2: .*No such file"),
    ]:
        listing.write_text(text)
        with pytest.raises(UserError, match=complaint):
            open_corpus(listing)


def test_values_are_checked_as_they_are_read(tmp_path):
    ragged = [[1, 2], [3], [4, 5, 6]]
    corpus = open_corpus(write_spknet(tmp_path, {"a": (ragged, [0]), "b": ([[0, np.nan]], [0])}, 1))
    with pytest.raises(UserError, match="differ in width"):
        corpus.read(0, 1, 2)
    with pytest.raises(UserError, match=r"b\.tfrecords is not finite"):
        corpus.read(1)
