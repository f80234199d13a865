"""Reports what is wrong with data: a file that cannot be used at all, or single utterances."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import Unusable, UnusableAudio, UserError, counted, some_of

log = logging.getLogger(__name__)

_HARMLESS = ("silent", "too short")
_SHOWN = 5


@dataclass(frozen=True)
class Rejected:
    """An utterance that is left out. `source` is its file, after the line that lists it, if any."""

    id: str
    source: str
    reason: Unusable
    detail: str

    @classmethod
    def of(cls, error: UnusableAudio, utterance: str, listed_at: str = "") -> "Rejected":
        source = f"{listed_at}: {error.source}" if listed_at else error.source
        return cls(utterance, source, error.reason, error.detail)


def file_of(place: str | Path) -> str:
    """The path of a place such as 'list.csv, line 3'."""
    return re.sub(r", (line|entry) \d+$", "", str(place))


def malformed(place: str | Path, cause: str, remedy: str) -> UserError:
    return UserError(cause, remedy, path=file_of(place), code="malformed_file")


def unreadable(path: str | Path, error: OSError, remedy: str = "") -> UserError:
    code = "not_found" if isinstance(error, FileNotFoundError) else "unreadable_file"
    return UserError(f"Cannot read {path}: {error.strerror}.", remedy, path=path, code=code)


def require_finite(features: NDArray[np.float32], source: str) -> NDArray[np.float32]:
    if not np.isfinite(features).all():
        raise UnusableAudio(source, "not finite", "it holds NaN or infinite values")
    return features


def report(
    name: str,
    rejects: Sequence[Rejected],
    on_reject: Callable[[Rejected], None] | None,
    remedy: str = "Repair or remove them, or run tfspk-prepare, which sets them aside.",
) -> None:
    """Passes each reject to `on_reject`. Without one, damage is an error and silence a warning."""
    if on_reject is not None:
        for reject in rejects:
            on_reject(reject)
        return
    if damaged := [reject for reject in rejects if reject.reason not in _HARMLESS]:
        lines = [f"  {bad.source} is {bad.reason}: {bad.detail}" for bad in damaged[:_SHOWN]]
        if len(damaged) > _SHOWN:
            lines.append(f"  and {len(damaged) - _SHOWN:,} more")
        heading = f"{name} has {counted(len(damaged), 'utterance')} that cannot be used:"
        raise UserError("\n".join([heading, *lines]) + "\n", remedy, path=name)
    for reason in _HARMLESS:
        if ids := [reject.id for reject in rejects if reject.reason == reason]:
            left_out = counted(len(ids), f"{reason} utterance")
            log.warning("%s: left out %s: %s.", name, left_out, some_of(ids))
