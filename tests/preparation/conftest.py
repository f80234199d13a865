import numpy as np
import pytest
import soundfile

from tfspk.cli.prepare import main


def write_noise(path, seed, samples=2000, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    pcm = np.random.default_rng(seed).integers(-9000, 9000, samples, dtype=np.int16)
    soundfile.write(path, pcm, rate)


@pytest.fixture
def add_clip():
    return write_noise


@pytest.fixture
def speech(tmp_path):
    """6 speakers x 2 sessions x 3 clips of 16-bit noise, from 2,000 to 5,500 samples long."""
    for number in range(36):
        name = f"s{number // 6}/day{number // 3 % 2}/{number % 3}.wav"
        write_noise(tmp_path / "speech" / name, number, 2000 + 100 * number)
    return tmp_path / "speech"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def prepare(capsys, caplog):
    """Runs the command, checks its exit status, and returns all that it said."""

    def run(*words, status=0):
        caplog.clear()
        with caplog.at_level("INFO", logger="tfspk"):
            found = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.out + printed.err + caplog.text

    return run


@pytest.fixture
def assert_same_corpus():
    def check(found, expected, tolerance=0.0):
        assert (found.content, found.label_names) == (expected.content, expected.label_names)
        for column in ("ids", "labels", "sessions", "lengths", "weights"):
            np.testing.assert_array_equal(getattr(found, column), getattr(expected, column))
        for row in range(len(expected)):
            np.testing.assert_allclose(found.read(row), expected.read(row), rtol=0, atol=tolerance)

    return check
