import shutil
from pathlib import Path

import pytest

import tfspk
from tfspk.preparation.demo import demo_corpus

STORED = Path(__file__).parents[1] / "stored" / "1"


@pytest.fixture(scope="session")
def released():
    """A calibrated 8 kHz model whose graph knows nothing of silence. It needs no TensorFlow."""
    return tfspk.load(STORED / "export.onnx")


@pytest.fixture(scope="session")
def pair():
    """Two voices for it: 1.5 s each, as 16-bit audio holds them."""
    corpus = demo_corpus(8000, 0, 2, 1, 1)
    return [(corpus.read(row, 0, 12000) * 32768).round() / 32768 for row in range(2)]


@pytest.fixture
def in_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
