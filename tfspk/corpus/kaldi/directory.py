"""A Kaldi data directory as a Corpus."""

from pathlib import Path

from tfspk.corpus.kaldi.features import read_features
from tfspk.corpus.kaldi.recordings import read_recordings
from tfspk.corpus.kaldi.speakers import in_spklist_order
from tfspk.corpus.options import Options
from tfspk.corpus.table import Corpus

_READERS = {"feats.scp": read_features, "wav.scp": read_recordings}


def is_kaldi(path: Path) -> bool:
    """A directory with feats.scp or wav.scp, or one of those two files."""
    return path.name in _READERS or any((path / name).exists() for name in _READERS)


def read_kaldi(path: Path, options: Options) -> Corpus:
    if path.is_dir():
        present = [path / name for name in _READERS if (path / name).exists()] or [path / "wav.scp"]
        path = present[0 if options.prefer == "features" else -1]
    corpus = _READERS[path.name](path.parent, options)
    spklist = path.with_name("spklist")
    return in_spklist_order(corpus, spklist) if corpus.labelled and spklist.exists() else corpus
