import shutil

import pytest


@pytest.fixture
def write_files(tmp_path):
    """Writes text files, named by the keywords with '_' for '.', and returns their folder."""

    def write(**texts):
        for name, text in texts.items():
            dotted = name if name.startswith("utt2") else name.replace("_", ".")
            (tmp_path / dotted).write_text(text, encoding="utf-8")
        return tmp_path

    return write


@pytest.fixture
def kaldi_copy(real_data, tmp_path):
    """Copies Kaldi's own files, named by the values, under the names of the keys."""

    def copy(names):
        for name, original in {"utt2spk": "utt2spk", **names}.items():
            shutil.copyfile(real_data / "kaldi" / original, tmp_path / name)
        return tmp_path

    return copy
