import pytest
import soundfile

from tests.spectral import RATE, spectral_model, spoken


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return spectral_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def people():
    voices = spoken(3, 14, 8)
    return voices[1:8] + voices[13:]  # Those that so plain a model can tell apart.


@pytest.fixture
def written(tmp_path):
    """Writes `{name: samples}` in a folder."""

    def write(clips, folder="data"):
        for name, samples in clips.items():
            (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, samples, RATE)
        return tmp_path / folder

    return write
