"""Writes data as the original projects do, with TensorFlow's, NumPy's and libsndfile's writers."""

from pathlib import Path

import numpy as np
import soundfile


def write_tfrecord(path, messages):
    import tensorflow as tf

    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for message in messages:
            writer.write(message if isinstance(message, bytes) else message.SerializeToString())
    return path


def sequence_example(**feature_lists):
    """Each keyword is a feature list, given as its rows of floats."""
    import tensorflow as tf

    def feature_list(rows):
        floats = [tf.train.FloatList(value=row) for row in rows]
        return tf.train.FeatureList(feature=[tf.train.Feature(float_list=f) for f in floats])

    lists = {name: feature_list(rows) for name, rows in feature_lists.items()}
    return tf.train.SequenceExample(feature_lists=tf.train.FeatureLists(feature_list=lists))


def write_spknet(folder, examples, classes, side="tr"):
    """Writes `<side>.lst` and its files, and returns the list's path.

    Args:
        examples: For each name, its `[frames, width]` inputs and the numbers of its speakers.
    """
    lines = []
    for name, (inputs, speakers) in examples.items():
        labels = np.isin(np.arange(classes), speakers).astype(np.float32)
        path = Path(folder) / side / f"{name}.tfrecords"
        write_tfrecord(path, [sequence_example(inputs=inputs, labels=[labels])])
        lines.append(f"{side}/{path.name}\n")
    listing = Path(folder) / f"{side}.lst"
    listing.write_text("".join(lines), encoding="utf-8")
    return listing


def c2ae_example(spectrogram, label):
    import tensorflow as tf

    raw = np.asarray(spectrogram, "<f4").tobytes()
    features = {
        "data": tf.train.Feature(bytes_list=tf.train.BytesList(value=[raw])),
        "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[label])),
    }
    return tf.train.Example(features=tf.train.Features(feature=features))


def write_c2ae(folder, machines):
    """`machines` has, for each id such as "00", its clips as `[mels, frames]`. Returns `folder`."""
    for rank, (machine, clips) in enumerate(sorted(machines.items())):
        path = Path(folder) / f"Machine{machine}_{len(clips)}.tfrecord"
        write_tfrecord(path, [c2ae_example(clip, rank) for clip in clips])
    return Path(folder)


def write_dcase_machines(folder, normal, anomalous=None, sample_rate=16000):
    """Writes one `train` or `test` folder, from the waveforms of each id such as "00"."""
    for condition, machines in (("normal", normal), ("anomaly", anomalous or {})):
        for machine, clips in machines.items():
            for number, clip in enumerate(clips):
                name = f"{condition}_id_{machine}_{number:08d}.wav"
                _write_wav(Path(folder) / name, clip, sample_rate)
    return Path(folder)


def write_senot(folder, segments, labels, class_names, side="train", compressed=False, **changes):
    """Writes the file of "train", "val" or "test", and returns its path.

    Args:
        segments: `[clips, segments, mels, frames, 3]`.
        changes: Arrays to store in place of the usual ones; None leaves one out.
    """
    arrays = {
        f"X_{side}": segments,
        f"y_{side}": np.asarray(labels),
        "audio_ids": np.array([f"{side}-{number:04d}" for number in range(len(segments))]),
        "class_names": np.array(class_names),
    } | changes
    path = Path(folder) / ("seq16_diff_test.npz" if side == "test" else f"seq_diff_{side}.npz")
    path.parent.mkdir(parents=True, exist_ok=True)
    save = np.savez_compressed if compressed else np.savez
    save(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def write_dcase_scenes(folder, scenes, side="train", sample_rate=48000):
    """Writes the list of "train" or "evaluate" and its audio, and returns the list's path.

    Args:
        scenes: For each label, its clips as `[samples, 2]`.
    """
    lines = ["filename\tscene_label\n"]
    for label, clips in scenes.items():
        for number, clip in enumerate(clips):
            name = f"audio/{label}-{side}-{number}-a.wav"
            _write_wav(Path(folder) / name, clip, sample_rate)
            lines.append(f"{name}\t{label}\n")
    listing = Path(folder) / "evaluation_setup" / f"fold1_{side}.csv"
    listing.parent.mkdir(exist_ok=True)
    listing.write_text("".join(lines), encoding="utf-8")
    return listing


def _write_wav(path, samples, sample_rate):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, sample_rate, subtype="FLOAT")
