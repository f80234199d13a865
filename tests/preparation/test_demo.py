import kaldi_native_fbank
import numpy as np
import pytest
from sklearn.metrics import roc_curve

from tfspk.preparation.demo import demo_corpus


@pytest.fixture(scope="module")
def corpus():
    return demo_corpus(voices=16, clips=1)


def cross_session_eer(corpus, similarity):
    first, second = np.triu_indices(len(corpus), 1)
    is_target = corpus.labels[first] == corpus.labels[second]
    false_alarms, hits, _ = roc_curve(is_target, similarity[first, second])
    return false_alarms[np.argmin(np.abs(false_alarms - (1 - hits)))]


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_the_table_describes_the_clips(rate):
    corpus = demo_corpus(rate, voices=11, sessions=2, clips=1)
    assert list(corpus.ids) == sorted(set(corpus.ids))
    assert (corpus.ids[3], corpus.label_names[1]) == ("voice01/session1/clip0", "voice01")
    assert corpus.labels[:4].tolist() == [0, 0, 1, 1]
    assert len(set(corpus.sessions)) == 22
    for row in range(len(corpus)):
        clip = corpus.read(row)
        assert clip.dtype == np.float32
        assert 2 * rate <= len(clip) == corpus.lengths[row] <= 3 * rate
        assert 0.09 < np.abs(clip).max() < 0.91
        np.testing.assert_array_equal(corpus.read(row, 100, 50), clip[100:150])


def test_the_seed_decides_the_sound():
    first, again, other = (demo_corpus(seed=seed, voices=1).read(0) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first[:1000], other[:1000])


def test_spectral_statistics_do_not_tell_the_voices_apart(corpus):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 40
    statistics = []
    for row in range(len(corpus)):
        fbank = kaldi_native_fbank.OnlineFbank(options)
        fbank.accept_waveform(16000, (corpus.read(row) * 32768).tolist())
        frames = np.stack([fbank.get_frame(n) for n in range(fbank.num_frames_ready)])
        statistics.append([frames.mean(axis=0), frames.std(axis=0)])
    for vectors in np.swapaxes(statistics, 0, 1):
        assert cross_session_eer(corpus, np.corrcoef(vectors - vectors.mean(axis=0))) > 0.3


def test_pitch_does_tell_them_apart(corpus):
    periods = []
    for row in range(len(corpus)):
        frames = corpus.read(row, 0, 32000).reshape(-1, 800) * np.hanning(800)
        cepstra = np.fft.irfft(np.log(np.abs(np.fft.rfft(frames)) + 1e-9))[:, 50:220]
        clearest = np.argsort(cepstra.max(axis=1))[-15:]
        periods.append(np.log(np.median(cepstra[clearest].argmax(axis=1)) + 50))
    assert cross_session_eer(corpus, -np.abs(np.subtract.outer(periods, periods))) < 0.15
