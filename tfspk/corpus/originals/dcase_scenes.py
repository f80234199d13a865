"""The lists of DCASE's acoustic scenes: `evaluation_setup/fold1_train.csv` and its like."""

from pathlib import Path

from tfspk.corpus.manifests.delimited import read_delimited
from tfspk.corpus.table import Corpus, ReadOptions

_LISTS, _TRAIN_LIST = "evaluation_setup", "fold1_train.csv"


def is_scene_list(path: Path) -> bool:
    listing = _listing(path)
    return listing.absolute().parent.name == _LISTS and listing.is_file()


def read_scene_list(path: Path, options: ReadOptions) -> Corpus:
    """Reads a list. Given the data set's folder or its lists' folder, reads the training list."""
    listing = _listing(path)
    return read_delimited(listing, options, root=listing.absolute().parents[1])


def _listing(path: Path) -> Path:
    if not path.is_dir():
        return path
    return (path / _LISTS if (path / _LISTS).is_dir() else path) / _TRAIN_LIST
