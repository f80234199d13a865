"""A clip is whatever a program has in hand."""

import array
import io
import mmap
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tfspk
from tfspk import UserError


def mapped(content):
    memory = mmap.mmap(-1, len(content))
    memory.write(content)
    return memory


def just_written(content):
    file = io.BytesIO()
    file.write(content)
    return file


class Stream:
    """Like the body of a request: it can only be read."""

    def __init__(self, content):
        self.read = io.BytesIO(content).read


HOLDERS = [
    *(bytes, bytearray, memoryview, io.BytesIO, mapped, just_written, Stream),
    lambda content: array.array("B", content),
    lambda content: np.frombuffer(content, np.uint8),
    lambda content: np.frombuffer(content + bytes(len(content) % 2), np.int16),
    lambda content: np.asarray(content),
]


@given(
    st.sampled_from(HOLDERS),
    st.sampled_from(["wav", "flac", "ogg", "aiff"]),
    st.sampled_from([8000, 11025]),
)
def test_a_file_in_any_buffer_gives_the_embedding_of_its_path(
    released, pair, tmp_path, hold, suffix, rate
):
    soundfile.write(path := tmp_path / f"clip.{suffix}", pair[0], rate)
    assert_array_equal(released.embed(hold(path.read_bytes())), released.embed(path))


@given(st.permutations([0, 1]), st.sampled_from([1, -1]), st.booleans())
def test_swapping_or_inverting_channels_leaves_a_score_within_a_hundredth(
    released, pair, order, sign, as_file
):
    def stereo(clip):
        both = np.column_stack([clip, sign * 0.9 * clip])[:, order]
        soundfile.write(file := io.BytesIO(), both, 8000, "FLOAT", format="WAV")
        return file if as_file else both

    assert released.score(*map(stereo, pair)) == pytest.approx(released.score(*pair), abs=0.01)


def test_an_open_file_can_be_used_twice_and_stays_where_it_was(released, in_stored):
    with Path("first.wav").open("rb") as file:
        file.read(5)
        assert released.score(file, file) == pytest.approx(1)
        assert file.tell() == 5
    with pytest.raises(UserError, match="closed file"):
        released.embed(file)
    with Path("first.wav").open() as text, pytest.raises(UserError, match="mode 'rb'"):
        released.embed(text)


def test_samples_come_in_any_container(released, pair):
    pcm = np.round(pair[0] * 32768).astype(np.int16)
    expected = released.embed(pair[0])
    rows = np.column_stack([pair[0], pair[0]])
    for clip in (array.array("h", pcm), memoryview(pair[0]), pair[0].tolist(), rows.tolist()):
        assert_allclose(released.embed(clip), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("clip", "problem"),
    [
        (np.ones(9000, np.int16).tobytes(), "raw samples as an array"),
        (b"", "is empty"),
        (None, "is a NoneType"),
        ({"array": [0.1]}, "is a dict"),
        ((np.ones(9000), 8000), "clip-1 is a int.*`sample_rate`"),
        (np.ones((9000, 80)), "not features"),
    ],
    ids=range(6),
)
def test_what_is_no_clip_is_refused(released, clip, problem):
    with pytest.raises(UserError, match=problem):
        released.embed(clip)


def test_a_list_is_embedded_in_its_order(released, pair, in_stored):
    clips = ["second.wav", pair[0][:3000], Path("first.wav").read_bytes(), "second.wav", pair[1]]
    expected = [released.embed(each) for each in clips]
    assert_allclose(released.embed(clips), expected, atol=1e-5)
    assert_allclose(released.embed(iter(clips)), expected, atol=1e-5)
    assert released.embed([]).shape == (0, len(expected[0]))
    with pytest.raises(UserError, match="clip-1 is silent"):
        released.embed([pair[0], np.zeros(9000)])


def test_stored_embeddings_stand_for_their_clips(released, pair):
    vectors, expected = released.embed(pair), released.score(*pair)
    assert released.score(*vectors) == pytest.approx(expected)
    assert released.score(vectors[0].tolist(), pair[1]) == pytest.approx(expected)
    assert released.verify(*map(released.voiceprint, pair)) == released.verify(*pair)
    for other, problem in [(np.ones(192), "embeddings have 4"), (0 * vectors[0], "all zeros")]:
        with pytest.raises(UserError, match=problem):
            released.score(other, pair[1])


def test_a_short_clip_at_a_lower_rate_is_no_embedding(released, pair):
    assert released.voiceprint(pair[0][:2000], 4000).seconds == 0.5


def test_pairs_in_memory_are_a_corpus(released, pair, tmp_path):
    found = tfspk.extract(released, zip(pair, ["Ada", "Bo"], strict=True), tmp_path / "e.npz")
    assert_allclose(found.vectors, released.embed(pair))
    assert_array_equal(np.load(tmp_path / "e.npz")["embeddings"], found.vectors)
    with pytest.raises(UserError, match=r"Item 1 of the data is no \(clip, speaker\) pair"):
        tfspk.extract(released, [(pair[0], "Ada"), ("Bo", pair[1])])


@pytest.mark.parametrize("name", ["run", "export", "export.onnx", "export.tflite"])
def test_threads_share_a_model_and_a_gallery(name, pair, in_stored):
    model = tfspk.load(name)
    gallery, clips = model.gallery("new.db"), [pair[n % 2][40 * n :] for n in range(16)]

    def log_in(number):
        gallery.enroll(f"user {number}", clips[number], force=True)
        found = gallery.identify(clips[number], top=16).candidates[f"user {number}"]
        return found.score, model.embed(clips[number])

    with ThreadPoolExecutor(8) as pool:
        scores, vectors = zip(*pool.map(log_in, range(16)), strict=True)
    assert_allclose(scores, 1, atol=1e-4)
    assert_allclose(vectors, [model.embed(each) for each in clips], atol=1e-5)


LIGHT = """
import sys
from tfspk.__main__ import main
data = "prepared/valid --trials prepared/trials.txt"
for model in ("export.onnx", "export.tflite"):
    for words in (
        f"verify {model} first.wav second.wav --json",
        f"enroll {model} Ada second.wav --gallery gallery.db --force",
        f"identify {model} first.wav --gallery gallery.db --json",
        f"extract {model} prepared/valid --output e.npz",
        "score e.npz prepared/trials.txt",
        f"evaluate {model} {data}",
        f"calibrate {model} prepared --far 0.2 --force",
    ):
        assert main(words.split()) == 0, words
assert main("verify sherpa.onnx first.wav second.wav --json".split()) == 0
assert not {"tensorflow", "keras", "kaldiio", "onnx", "sklearn"} & set(sys.modules)
"""


@pytest.mark.slow
def test_the_commands_that_use_a_file_never_import_tensorflow(in_stored):
    done = subprocess.run([sys.executable, "-c", LIGHT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
