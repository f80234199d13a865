"""The utterance table, and a reader for each format that data comes in."""

from tfspk.audio.recording import Origin
from tfspk.corpus.folder import open_sounds
from tfspk.corpus.formats import companion_validation, open_corpus
from tfspk.corpus.originals.dcase_machines import is_anomalous
from tfspk.corpus.rejects import Rejected
from tfspk.corpus.table import NO_SESSION, Corpus

__all__ = [
    "NO_SESSION",
    "Corpus",
    "Origin",
    "Rejected",
    "companion_validation",
    "is_anomalous",
    "open_corpus",
    "open_sounds",
]
