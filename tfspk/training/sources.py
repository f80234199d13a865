"""The data as the user named it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class DataSources:
    """With no `data`, the demo corpus is used."""

    data: Sequence[str | Path] = ()
    valid: str | Path | None = None
    trials: str | Path | None = None
    weights: Sequence[float] | None = None
    same_names: Literal["merge", "separate"] | None = None
    allow_commands: bool = False
    service: str | None = None
