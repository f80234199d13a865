import numpy as np
import pytest
import soundfile

from tests.original_formats import write_senot, write_spknet
from tfspk import preparing
from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus


def test_multi_label_data_is_refused(prepare, tmp_path, out):
    listing = write_spknet(tmp_path, {"a": (np.eye(4), [0, 2])}, 3)
    assert "several labels for each utterance" in prepare(listing, out, status=2)
    assert not out.exists()


def test_downmixing_is_reported(prepare, speech, out):
    soundfile.write(speech / "s0/wide.wav", np.random.default_rng(0).random((2000, 2)), 16000)
    with pytest.raises(UserError, match="opened with 2 channels"):
        preparing.prepare(open_corpus(speech, channels=2), out)
    assert "The channels of 1 utterance are averaged" in prepare(speech, out)
    assert "Downmixed     1 had several channels: s0/wide.wav" in (out / "report.txt").read_text()


def test_signals_are_kept_or_refused(prepare, tmp_path, out, assert_same_corpus):
    segments = np.random.default_rng(0).random((4, 2, 6, 5, 3), np.float32)
    path = write_senot(tmp_path, segments, [0, 1, 0, 1], ["bus", "park"])
    assert "3 signals side by side" in prepare(path, out, "--format", "kaldi", status=2)
    prepare(path, out)
    assert_same_corpus(open_corpus(out), open_corpus(path))
