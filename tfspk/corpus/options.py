"""The caller's choices, as every format's reader receives them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tfspk.corpus.rejects import Rejected


@dataclass(frozen=True)
class Options:
    """See `open_corpus` for the meaning of each."""

    sample_rate: int = 16000
    allow_commands: bool = False
    on_reject: Callable[[Rejected], None] | None = None
    need_speakers: bool = True
    prefer: Literal["features", "audio"] = "features"
    channels: int | None = 1
    flat_width: int = 128
