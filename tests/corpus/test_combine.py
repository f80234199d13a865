import numpy as np
import pytest

from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus
from tfspk.corpus.kaldi import write_ark

NAMES = ["one/al/s/a.wav", "one/bo/s/b.wav", "two/al/s/a.wav", "two/cy/s/c.wav"]


@pytest.fixture
def written(write_wav):
    return {name: write_wav(name) for name in NAMES}


@pytest.fixture
def sources(tmp_path, written):
    return [tmp_path / "one", tmp_path / "two"]


def test_shared_speaker_names_need_a_choice(sources):
    with pytest.raises(UserError, match=r"speaker name: al\. Pass `same_names=.merge"):
        open_corpus(sources)


def test_merging_keeps_each_row_with_its_audio_weight_and_session(sources, written, caplog):
    corpus = open_corpus(sources, same_names="merge", weights=[1, 2.5])
    assert list(corpus.ids) == ["bo/s/b.wav", "cy/s/c.wav", "one/al/s/a.wav", "two/al/s/a.wav"]
    assert "The sources share 1 utterance id," in caplog.text
    assert [corpus.label_names[label] for label in corpus.labels] == ["bo", "cy", "al", "al"]
    assert corpus.weights.tolist() == [1, 2.5, 1, 2.5]
    assert len(set(corpus.sessions)) == 4
    for row, name in enumerate([NAMES[1], NAMES[3], NAMES[0], NAMES[2]]):
        np.testing.assert_array_equal(corpus.read(row), written[name])
        assert corpus.origin(row).path.endswith(name)


def test_separating_renames_only_the_shared_speakers(sources):
    corpus = open_corpus(sources, same_names="separate")
    assert corpus.label_names == ("bo", "cy", "one/al", "two/al")
    assert corpus.labels.tolist() == [0, 1, 2, 3]


def test_sources_of_one_name_are_numbered(tmp_path, write_wav):
    for name in ["x/train/al/a.wav", "y/train/al/a.wav"]:
        write_wav(name)
    corpus = open_corpus([tmp_path / "x/train", tmp_path / "y/train"], same_names="separate")
    assert corpus.label_names == ("train-1/al", "train-2/al")


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, -2], [1, float("nan")]])
def test_bad_weights(sources, weights):
    with pytest.raises(UserError, match="`weights`"):
        open_corpus(sources, weights=weights)


def test_sources_must_differ_and_be_of_one_kind(tmp_path, sources):
    with pytest.raises(UserError, match="given twice"):
        open_corpus([sources[0], sources[0]])
    write_ark(tmp_path / "k/a.ark", tmp_path / "k/feats.scp", [("u", np.ones((3, 5)))])
    with pytest.raises(UserError, match=r"audio at 16000 Hz, but .* features of width 5"):
        open_corpus([sources[0], tmp_path / "k"], need_speakers=False)
