import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tfspk.audio.waveform import Audio, Features
from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus
from tfspk.corpus.assemble import assemble
from tfspk.preparation.pairs import pair_up
from tfspk.preparation.split import hold_out_clips, hold_out_speakers, make_trials


class Numbered:
    """Each frame holds its item and its own number."""

    def read(self, item, start, count):
        return np.column_stack([np.full(count, item), start + np.arange(count)]).astype(np.float32)


def features(speakers):
    ids, lengths = [f"u{n:02d}" for n in range(len(speakers))], 5 + 3 * np.arange(len(speakers))
    return assemble("clips", Features(2), Numbered(), ids=ids, lengths=lengths, speakers=speakers)


def test_an_example_is_two_speakers_cut_to_the_shorter():
    source = features("aaaaaabbcd")
    pairs = pair_up(source, 120)
    assert (pairs.content, pairs.label_names) == (Features(4, signals=2), tuple("abcd"))
    assert pairs.ids.tolist() == sorted(set(pairs.ids))
    sides, offsets = [], set()
    for row in range(120):
        example = pairs.read(row)
        rows, starts = example[0, ::2].astype(int), example[0, 1::2]
        assert pairs.ids[row].split(" #")[0] == " + ".join(source.ids[rows])
        assert len(example) == source.lengths[rows].min()
        assert (starts + len(example) <= source.lengths[rows]).all()
        assert np.flatnonzero(pairs.tags[row]).tolist() == sorted(source.labels[rows])
        assert pairs.labels[row] == source.labels[rows].min()
        assert_array_equal(pairs.read(row, 2, 3), example[2:5])
        sides.append(rows)
        offsets.add(starts.max())
    assert len(offsets) > 10
    for side in np.transpose(sides):
        assert np.bincount(source.labels[side]).tolist() == [30] * 4
    assert np.bincount(np.ravel(sides)).tolist() == [10] * 6 + [30, 30, 60, 60]


def test_the_seed_decides():
    source = features("aabbcc")
    first, again, other = (pair_up(source, 9, seed) for seed in (1, 1, 2))
    assert first.ids.tolist() == again.ids.tolist() != other.ids.tolist()
    assert_array_equal(first.read(4), again.read(4))


def test_audio_becomes_two_channels(tmp_path, add_clip):
    add_clip(tmp_path / "a/1.wav", 0)
    add_clip(tmp_path / "b/1.wav", 1)
    source = open_corpus(tmp_path)
    pairs = pair_up(source, 2)
    assert pairs.content == Audio(16000, 2)
    assert pairs.ids.tolist() == ["a/1.wav + b/1.wav", "b/1.wav + a/1.wav"]
    assert_array_equal(pairs.read(1), np.column_stack([source.read(1), source.read(0)]))


@pytest.mark.parametrize(
    ("source", "count", "complaint"),
    [
        (features("aa"), 4, "one speaker only"),
        (features("ab"), 0, "Cannot make 0 pairs"),
        (pair_up(features("ab"), 2), 4, "already have several labels"),
    ],
)
def test_what_cannot_be_paired(source, count, complaint):
    with pytest.raises(UserError, match=complaint):
        pair_up(source, count)


def test_multi_label_data_splits_by_clips_alone():
    pairs = pair_up(features("aabbccdd"), 40)
    train, valid = hold_out_clips(pairs, 6)
    assert train.label_names == valid.label_names == pairs.label_names
    assert_array_equal(valid.tags, pairs.tags[np.isin(pairs.ids, valid.ids)])
    assert (len(train), len(valid)) == (34, 6)
    assert hold_out_speakers(pairs) == (pairs, None)
    for split in (make_trials, hold_out_speakers):
        with pytest.raises(UserError, match="several labels each"):
            split(pairs, 2)
