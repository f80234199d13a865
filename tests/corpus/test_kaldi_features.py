import os
from concurrent.futures import ThreadPoolExecutor

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk.audio.waveform import Features
from tfspk.base.errors import UnusableAudio, UserError
from tfspk.corpus import open_corpus
from tfspk.corpus.kaldi import archives, features, write_ark


def matrices(count=9, width=4):
    random = np.random.default_rng(0)
    return {f"u{n}": random.normal(size=(10 + n, width)).astype(np.float32) for n in range(count)}


def write_directory(folder, entries, compress=False):
    write_ark(folder / "a.ark", folder / "feats.scp", entries.items(), compress)
    (folder / "utt2spk").write_text("".join(f"{key} s{n % 3}\n" for n, key in enumerate(entries)))
    lengths = "".join(f"{key} {len(values)}\n" for key, values in entries.items())
    (folder / "utt2num_frames").write_text(lengths)
    return folder


@pytest.mark.parametrize("kind", ["", ".CM", ".CM2", ".CM3"])
def test_crops_equal_kaldis_decoding(real_data, kaldi_copy, kind):
    ark = f"mfcc30{kind}.ark"
    corpus = open_corpus(kaldi_copy({"feats.scp": f"mfcc30{kind}.scp", ark: ark}))
    decoded = real_data / "kaldi" / (f"mfcc30{kind}.decoded.ark" if kind else ark)
    assert corpus.content == Features(30)
    for row, (key, expected) in enumerate(kaldiio.load_ark(str(decoded))):
        assert (corpus.ids[row], corpus.lengths[row]) == (key, len(expected))
        for start in (0, 37, len(expected) - 1):
            crop = corpus.read(row, start, 200)
            assert crop.dtype == np.float32
            np.testing.assert_allclose(crop, expected[start : start + 200], atol=1e-4)


def test_vad_selects_the_frames_that_kaldi_does(real_data, kaldi_copy, caplog):
    caplog.set_level("INFO", "tfspk")
    names = {"mfcc30.ark": "mfcc30.cmn300.ark", "vad.scp": "vad.scp", "vad.ark": "vad.ark"}
    corpus = open_corpus(kaldi_copy({"feats.scp": "mfcc30.scp", **names}))
    assert "selects the voiced frames" in caplog.text
    voiced = kaldiio.load_ark(str(real_data / "kaldi/mfcc30.cmn300.voiced.ark"))
    for row, (_, expected) in enumerate(voiced):
        np.testing.assert_array_equal(corpus.read(row), expected)
        np.testing.assert_array_equal(corpus.read(row, 50, 99), expected[50:149])


def test_vad_that_does_not_fit(tmp_path):
    write_directory(tmp_path, matrices(2))
    vad = tmp_path / "vad.ark", tmp_path / "vad.scp"
    write_ark(*vad, [("u0", np.ones(10)), ("u1", np.zeros(11))])
    rejects = []
    assert list(open_corpus(tmp_path, on_reject=rejects.append).ids) == ["u0"]
    assert [(reject.id, reject.reason) for reject in rejects] == [("u1", "silent")]
    write_ark(*vad, [("u0", np.ones(10)), ("u1", np.ones(7))])
    with pytest.raises(UserError, match=r"vad\.scp, line 2 has 7 decisions for the 11 frames"):
        open_corpus(tmp_path)
    write_ark(*vad, [("u0", np.ones(10))])
    with pytest.raises(UserError, match="'u1' is not in"):
        open_corpus(tmp_path)


@pytest.mark.parametrize("form", [{"text": True}, {}, {"compression_method": 2}])
def test_text_double_and_long_matrices(tmp_path, form):
    values = np.random.default_rng(0).normal(size=(9000, 2))
    kaldiio.save_ark(str(tmp_path / "a.ark"), {"u": values}, str(tmp_path / "feats.scp"), **form)
    corpus = open_corpus(tmp_path, need_speakers=False)
    expected = kaldiio.load_scp(str(tmp_path / "feats.scp"))["u"]
    assert not corpus.labelled
    np.testing.assert_allclose(corpus.read(0, 8000, 50), expected[8000:8050], atol=1e-5)


def test_ranges_take_part_of_a_matrix(tmp_path, write_files):
    write_directory(tmp_path, matrices(1))
    script = "a a.ark:3[2:6,1:2]\nb a.ark:3[8:11,0:1]\nc a.ark:3[:,2:3]"
    corpus = open_corpus(write_files(feats_scp=script, utt2spk="a s\nb s\nc s"))
    whole = matrices(1)["u0"]
    assert corpus.lengths.tolist() == [5, 2, 10]
    np.testing.assert_array_equal(corpus.read(0, 1), whole[3:7, 1:3])
    np.testing.assert_array_equal(corpus.read(2), whole[:, 2:])


def test_piped_features_need_permission(tmp_path, write_files):
    kaldiio.save_mat(str(tmp_path / "m"), np.eye(3, dtype=np.float32))
    write_files(feats_scp=f"u cat '{tmp_path}/m' |", utt2spk="u s")
    with pytest.raises(UserError, match=r"feats\.scp, line 1 .* `allow_commands"):
        open_corpus(tmp_path)
    np.testing.assert_array_equal(open_corpus(tmp_path, allow_commands=True).read(0), np.eye(3))


@pytest.mark.parametrize("compress", [False, True])
def test_listed_lengths_spare_reading_most_headers(tmp_path, monkeypatch, compress):
    write_directory(tmp_path, matrices(50), compress)
    offsets, read_layout = set(), features.read_layout
    monkeypatch.setattr(
        features, "read_layout", lambda a, at: offsets.add(at) or read_layout(a, at)
    )
    assert sorted(open_corpus(tmp_path).lengths) == list(range(10, 60))
    assert len(offsets) == 2


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("fault", ["truncated", "offset", "width"])
def test_damage_is_named_with_its_line_when_indexing(tmp_path, listed, fault):
    entries = matrices() | ({"u4": np.ones((14, 5), np.float32)} if fault == "width" else {})
    write_directory(tmp_path, entries)
    if not listed:
        (tmp_path / "utt2num_frames").unlink()
    lines = (tmp_path / "feats.scp").read_text().splitlines()
    path, offset = lines[4].rsplit(":", 1)
    if fault == "truncated":
        os.truncate(tmp_path / "a.ark", int(offset) + 40)
    if fault == "offset":
        lines[4] = f"{path}:{int(offset) + 1}"
        (tmp_path / "feats.scp").write_text("\n".join(lines))
    with pytest.raises(UserError, match=rf"feats\.scp, line 5: .*{fault}"):
        open_corpus(tmp_path)


@given(wrong=st.dictionaries(st.integers(0, 8), st.integers(0, 30)), kept=st.integers(1, 511))
def test_true_lengths_win_over_listed_ones_in_any_subset(tmp_path, wrong, kept):
    write_directory(tmp_path, matrices())
    rows = [n for n in range(9) if kept >> n & 1]
    lines = (tmp_path / "feats.scp").read_text().splitlines()
    (tmp_path / "feats.scp").write_text("\n".join(lines[n] for n in reversed(rows)))
    listed = "\n".join(f"u{n} {wrong.get(n, 10 + n)}" for n in rows)
    (tmp_path / "utt2num_frames").write_text(listed)
    assert open_corpus(tmp_path).lengths.tolist() == [10 + n for n in rows]


def test_empty_and_non_finite_matrices(tmp_path):
    entries = {"a": np.zeros((0, 0)), "b": np.array([[1.0], [np.inf]])}
    rejects = []
    corpus = open_corpus(write_directory(tmp_path, entries), on_reject=rejects.append)
    assert [(reject.id, reject.reason) for reject in rejects] == [("a", "empty")]
    with pytest.raises(UnusableAudio, match=r"a\.ark is not finite"):
        corpus.read(0)


def test_spk2utt_and_spklist(tmp_path, write_files):
    write_directory(tmp_path, matrices(3))
    (tmp_path / "utt2spk").unlink()
    corpus = open_corpus(write_files(spk2utt="al u0 u2\nbo u1", spklist="al 2\nbo 0\ngone 1"))
    assert (corpus.label_names, corpus.labels.tolist()) == (("bo", "al"), [1, 0, 1])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"utt2spk": "u0 al"}, r"feats\.scp, line 2: the utterance 'u1' has no speaker"),
        ({"utt2spk": "u0 al\nu1"}, "utt2spk, line 2 is 'u1'"),
        ({"utt2spk": "u0 al\nu1 b o"}, "utt2spk, line 2 is 'u1 b o'"),
        ({"utt2spk": "u0 al\nu1 bo\n\nu0 cy"}, "line 4 repeats the id 'u0' of line 1"),
        ({"utt2num_frames": "u0 ten"}, "utt2num_frames, line 1 is 'u0 ten'"),
        ({"spklist": "s0 0\ns1 0"}, "spklist, line 2 is 's1 0'"),
        ({"spklist": "s0 0"}, r"lacks 1 speaker: s1"),
        ({"feats_scp": "\n"}, "is empty"),
        ({"feats_scp": "u0 gone.ark:3"}, r"line 1: .*gone\.ark is unreadable: No such file"),
        ({"feats_scp": "u0 a.ark:3[5:2]"}, "line 1 is 'u0 a.ark:3"),
    ],
)
def test_bad_tables(tmp_path, write_files, texts, message):
    write_directory(tmp_path, matrices(2))
    with pytest.raises(UserError, match=message):
        open_corpus(write_files(**texts))


WORDS = ["u0", "u1", " ", " ", "\t", "\n", "a.ark", ":3", ":", "[", "]", ",", "0", "-1", "9" * 30]


@pytest.mark.parametrize("name", ["feats_scp", "utt2spk", "utt2num_frames", "spklist", "segments"])
@given(words=st.lists(st.sampled_from(WORDS), max_size=8))
def test_any_table_is_read_or_refused(tmp_path, write_files, name, words):
    write_directory(tmp_path, matrices(1))
    try:
        corpus = open_corpus(write_files(**{name: "u0 " + "".join(words)}))
        assert corpus.read(0).shape == (corpus.lengths[0], corpus.content.width)
    except UserError as error:
        assert str(tmp_path) in str(error)


def test_threads_share_a_bounded_number_of_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_OPEN_FILES", 2)
    entries = matrices()
    for key, values in entries.items():
        kaldiio.save_mat(str(tmp_path / key), values)
    (tmp_path / "feats.scp").write_text("".join(f"{key} {key}\n" for key in entries))
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    corpus = open_corpus(tmp_path, need_speakers=False)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(corpus.read, list(range(9)) * 30))
    assert all(np.array_equal(values, entries[f"u{n % 9}"]) for n, values in enumerate(found))
    assert len(os.listdir("/dev/fd")) <= before + 2  # noqa: PTH208
