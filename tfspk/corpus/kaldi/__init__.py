"""Kaldi's data directories and archives."""

from tfspk.corpus.kaldi.archives import read_ark
from tfspk.corpus.kaldi.writing import write_ark

__all__ = ["read_ark", "write_ark"]
