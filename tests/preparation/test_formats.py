"""What other programs make of the output: TensorFlow, kaldiio and Kaldi's rules."""

import os
import subprocess

import kaldi_native_fbank
import kaldiio
import numpy as np
import pytest
import soundfile

from tfspk.audio.waveform import Features
from tfspk.config import load_params, to_dict
from tfspk.corpus import open_corpus
from tfspk.scoring.trials import read_trials


def kaldi_table(path):
    return dict(line.split(" ", 1) for line in path.read_text(encoding="utf-8").splitlines())


def examples(shard, payload):
    import tensorflow as tf

    text, shape = tf.io.FixedLenFeature([], tf.string), tf.io.RaggedFeature(tf.int64)
    for record in tf.data.TFRecordDataset(str(shard)):
        fields = {"id": text, "speaker": text, "shape": shape, payload: text}
        example = tf.io.parse_single_example(record, fields)
        values = tf.io.decode_raw(example[payload], tf.int16 if payload == "audio" else tf.float32)
        names = (example[key].numpy().decode() for key in ("id", "speaker"))
        yield *names, tf.reshape(values, example["shape"]).numpy()


def assert_kaldi_would_accept(folder):
    """The rules of Kaldi's utils/validate_data_dir.sh."""
    for path in [folder / "utt2spk", folder / "spk2utt", *folder.glob("*.scp")]:
        for order in (["-k1,1", "-u"], ["-k2"]) if path.name == "utt2spk" else (["-k1,1", "-u"],):
            command = ["sort", "-c", *order, path]
            subprocess.run(command, env={**os.environ, "LC_ALL": "C"}, check=True)
    utt2spk = kaldi_table(folder / "utt2spk")
    spk2utt = kaldi_table(folder / "spk2utt").items()
    assert [(u, s) for s, some in spk2utt for u in some.split()] == list(utt2spk.items())
    assert list(kaldi_table(next(folder.glob("*.scp")))) == list(utt2spk)


@pytest.fixture
def kaldi_features(tmp_path):
    folder, random = tmp_path / "features", np.random.default_rng(0)
    folder.mkdir()
    matrices = {f"s{n // 2}-{n}": random.normal(size=(9 + n, 5)).astype("f4") for n in range(12)}
    kaldiio.save_ark(str(folder / "feats.ark"), matrices, scp=str(folder / "feats.scp"))
    (folder / "utt2spk").write_text("".join(f"{key} {key[:2]}\n" for key in matrices))
    return folder, matrices


def test_tensorflow_reads_the_shards(prepare, speech, out, add_clip):
    add_clip(speech / "Zoë B/long take.wav", 99, samples=70000)
    prepare(speech, out)
    seen = []
    for side in ("train", "valid"):
        ids = []
        for shard in sorted((out / side).glob("*.tfrecord")):
            for name, speaker, pcm in examples(shard, "audio"):
                np.testing.assert_array_equal(pcm, soundfile.read(speech / name, dtype="int16")[0])
                assert speaker == name.split("/")[0]
                ids.append(name)
        assert ids != sorted(ids) == list(open_corpus(out / side).ids)
        seen += ids
    assert sorted(seen) == list(open_corpus(speech).ids)


def test_features_are_the_front_ends_and_record_it(prepare, speech, out, add_clip):
    add_clip(speech / "s0/short.wav", 99, samples=399)
    change = "frontend.num_mel_bins=24"
    assert "s0/short.wav: empty" in prepare(speech, out, "--features", "--set", change)
    corpus = open_corpus(out)
    assert corpus.content == Features(24, to_dict(load_params("xvector", [change]).frontend))

    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 24
    options.frame_opts.window_type = "hamming"
    for name, _, features in examples(next(out.glob("valid/*.tfrecord")), "features"):
        fbank = kaldi_native_fbank.OnlineFbank(options)
        fbank.accept_waveform(16000, soundfile.read(speech / name, dtype="int16")[0].tolist())
        expected = np.stack([fbank.get_frame(n) for n in range(fbank.num_frames_ready)])
        np.testing.assert_allclose(features, expected, atol=1e-2)
        np.testing.assert_array_equal(corpus.read(list(corpus.ids).index(name)), features)


def test_kaldi_features_are_packed_as_they_are(prepare, kaldi_features, out):
    folder, matrices = kaldi_features
    assert "Leave out --audio" in prepare(folder, out, "--audio", status=2)
    prepare(folder, out)
    corpus = open_corpus(out)
    assert (corpus.content, set(corpus.ids)) == (Features(5), set(matrices))
    for row, name in enumerate(corpus.ids):
        np.testing.assert_array_equal(corpus.read(row), matrices[name])


def test_a_kaldi_directory_of_features(prepare, kaldi_features, out, assert_same_corpus):
    folder, matrices = kaldi_features
    prepare(folder, out, "--format", "kaldi")
    for side in (out, out / "train", out / "valid"):
        assert_kaldi_would_accept(side)
    for key, place in kaldi_table(out / "feats.scp").items():
        np.testing.assert_array_equal(kaldiio.load_mat(place), matrices[key])
        assert kaldi_table(out / "utt2num_frames")[key] == str(len(matrices[key]))
    assert_same_corpus(open_corpus(out), open_corpus(folder))


def test_a_kaldi_directory_of_audio(prepare, speech, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare(speech, "my out", "--format", "kaldi")
    monkeypatch.chdir(speech)
    out, source = tmp_path / "my out", open_corpus(speech)
    for side in (out, out / "train", out / "valid"):
        assert_kaldi_would_accept(side)
    for key, path in kaldi_table(out / "wav.scp").items():
        assert soundfile.info(path).subtype == "PCM_16"
        np.testing.assert_array_equal(soundfile.read(path)[0], soundfile.read(speech / key)[0])
    corpus = open_corpus(out)
    assert (list(corpus.ids), list(corpus.labels)) == (list(source.ids), list(source.labels))
    assert set(read_trials(out / "trials.txt").ids) == set(open_corpus(out / "valid").ids)


@pytest.mark.parametrize(
    ("speakers", "key"),
    [
        (["a b", "é"], "a_b/day0/0.wav"),
        (["a", "a.1"], "a-a/day0/0.wav"),
        (["a", "a-1"], "a!a/day0/0.wav"),
    ],
)
def test_ids_that_kaldi_would_refuse_are_changed_and_listed(speakers, key, prepare, speech, out):
    for number, name in enumerate(speakers):
        (speech / f"s{number}").rename(speech / name)
    assert "changed to suit Kaldi" in prepare(speech, out, "--format", "kaldi")
    assert_kaldi_would_accept(out)
    assert kaldi_table(out / "utt2original")[key] == f"{speakers[0]}/day0/0.wav"
    assert set(read_trials(out / "trials.txt").ids) == set(open_corpus(out / "valid").ids)


def test_ids_that_would_become_one_key_are_refused(prepare, speech, out, add_clip):
    add_clip(speech / "s0/a b.wav", 98)
    add_clip(speech / "s0/a_b.wav", 99)
    assert "'s0/a b.wav' and 's0/a_b.wav'" in prepare(speech, out, "--format", "kaldi", status=2)
    assert not out.exists()
