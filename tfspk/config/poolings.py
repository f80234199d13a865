"""Section `pooling`: from many frames to one vector."""

from dataclasses import dataclass
from typing import ClassVar

from tfspk.config.schema import Part


class PoolingOptions(Part):
    @property
    def taps(self) -> dict[str, str]:
        """The encoder's inner layers that this pooling reads, by the key that names each."""
        return {}


@dataclass(frozen=True)
class Mean(PoolingOptions):
    type: ClassVar[str] = "mean"


@dataclass(frozen=True)
class LastFrame(PoolingOptions):
    type: ClassVar[str] = "last"


@dataclass(frozen=True)
class Statistics(PoolingOptions):
    type: ClassVar[str] = "statistics"


Pooling = Mean | LastFrame | Statistics
