import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.original_formats import write_dcase_machines, write_dcase_scenes
from tfspk.audio.waveform import Audio
from tfspk.base.errors import UserError
from tfspk.corpus import companion_validation, is_anomalous, open_corpus

STEREO = np.random.default_rng(0).uniform(-0.5, 0.5, (3, 800, 2)).astype(np.float32)
MONO = STEREO[..., 0]


@pytest.fixture
def fan(tmp_path):
    folder = tmp_path / "anomaly_detection" / "fan"
    write_dcase_machines(folder / "train", {"00": MONO[:2], "02": MONO[2:]})
    write_dcase_machines(folder / "test", {"00": MONO[:1]}, {"02": MONO[1:2]})
    return folder


def test_a_machine_types_folder_means_its_training_clips(fan):
    corpus = open_corpus(fan)
    assert (corpus.label_names, corpus.labels.tolist()) == (("id_00", "id_02"), [0, 0, 1])
    assert_array_equal(corpus.read(2), MONO[2])
    assert companion_validation(fan) is None


def test_test_clips_have_an_id_and_a_condition(fan, write_wav):
    write_wav(fan / "test/id_05_00000003.wav")
    corpus = open_corpus(fan / "test")
    assert [corpus.label_names[label] for label in corpus.labels] == ["id_02", "id_05", "id_00"]
    assert list(map(is_anomalous, corpus.ids)) == [True, False, False]


def test_several_machine_types_are_not_taken_for_classes(fan):
    with pytest.raises(UserError, match=r"Give the folder of one type, such as .*fan"):
        open_corpus(fan.parent)


def test_a_clip_without_an_id_is_named(fan, write_wav):
    write_wav(fan / "train/take2.wav")
    with pytest.raises(UserError, match=r"name no machine: take2\.wav"):
        open_corpus(fan)
    assert not open_corpus(fan, need_speakers=False).labelled


@given(folders=st.lists(st.sampled_from(["anomaly", "normal", "anomaly_id_00_0"]) | st.text()))
def test_only_the_files_name_tells_the_condition(folders):
    for separator in "/\\":
        for name, expected in [
            ("anomaly_id_00_00000000.wav", True),
            ("section_00_source_test_Anomaly_0001.wav", True),
            ("normal_id_00_no_anomaly.wav", False),
            ("dog.wav", False),
        ]:
            assert is_anomalous(separator.join([*folders, name])) is expected


def test_scene_lists_start_from_the_data_sets_folder(tmp_path, monkeypatch):
    listing = write_dcase_scenes(tmp_path / "2019", {"bus": STEREO[:2], "airport": STEREO[2:]})
    write_dcase_scenes(tmp_path / "2018", {"bus": -STEREO[:2], "airport": -STEREO[2:]})
    monkeypatch.chdir(tmp_path / "2018")
    for source in (listing, listing.parent, tmp_path / "2019"):
        corpus = open_corpus(source, sample_rate=48000, channels=2)
        assert (corpus.content, corpus.label_names) == (Audio(48000, 2), ("airport", "bus"))
        assert corpus.ids[0] == "audio/airport-train-0-a.wav"
        assert_array_equal(corpus.read(0), STEREO[2])


@pytest.mark.parametrize("slip", ["BUS", "bus.", "\uff42us"])
def test_labels_that_look_alike_are_reported(tmp_path, caplog, slip):
    listing = write_dcase_scenes(tmp_path, {"bus": STEREO[:1], "park": STEREO[1:2]})
    listing.write_text(listing.read_text().replace("\tpark", f"\t{slip}"), encoding="utf-8")
    assert len(open_corpus(listing).label_names) == 2
    assert "look alike and count as two" in caplog.text
