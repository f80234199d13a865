"""What the jobs that take a model need of it. `tfspk.Model` is the one class that offers it."""

from typing import Protocol

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.embedding.embedder import Embedder
from tfspk.verification.calibration.calibration import Calibration


class LoadedModel(Protocol):
    """`stored` and `card` are at hand at once. The others load the network at their first use."""

    stored: StoredModel
    card: Card

    @property
    def embedder(self) -> Embedder: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def calibration(self) -> Calibration | None: ...
