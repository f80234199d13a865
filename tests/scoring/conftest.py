import numpy as np
import pytest

from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.ids import id_array
from tfspk.scoring.trials import Trials


@pytest.fixture(scope="session")
def voices():
    """Makes embeddings named 'speaker/clip' around an offset, and every pair as a trial."""

    def make(speakers=12, clips=6, size=8, noise=0.8, seed=0):
        random = np.random.default_rng(seed)
        labels = np.repeat(np.arange(speakers), clips)
        spread = np.reshape(noise, (-1, 1)) * random.normal(size=(len(labels), size))
        vectors = 2 + random.normal(size=(speakers, size))[labels] + spread
        ids = id_array(f"s{label}/{row}.wav" for row, label in enumerate(labels))
        enrol, test = np.array(np.triu_indices(len(labels), 1), dtype=np.int32)
        trials = Trials(ids, enrol, test, labels[enrol] == labels[test])
        return Embeddings(ids, vectors.astype(np.float32)), trials

    return make


@pytest.fixture
def written(tmp_path):
    """Writes text or bytes to a file and returns its path."""

    def write(content, name="list.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def kaldi(real_data):
    return real_data / "kaldi" / "plda"
