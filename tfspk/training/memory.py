"""Running out of memory: foreseen where that is sure, and blamed on the keys that caused it."""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from tfspk.audio.waveform import Audio
from tfspk.base.errors import UserError
from tfspk.config import Params
from tfspk.config.params import NETWORK
from tfspk.training.data import TrainingData

_SIZING = (*NETWORK, "objective", "task", "data", "augment", "train.batch_size")
_USUAL_WITH_NO_DEFAULT = 512
_SUSPECT = 4  # Times its default.
_COPIES_OF_A_BATCH = 2  # At the least: as it is read, and as the step takes it.
# By their words, since TensorFlow and NumPy raise many classes for a size that cannot be held.
_SIGNS = (
    "OOM when allocating",
    "Out of memory",
    "bad_alloc",
    "Cannot parse tensor from proto",  # A constant that the graph optimiser adds.
    "overflow when multiplying",
    "array is too big",
)


def require_room_for_a_batch(data: TrainingData, workers: int) -> None:
    """Filling such a batch would take minutes, and the system might end the process in silence."""
    params, corpus = data.card.params, data.train
    width = corpus.content.channels if isinstance(corpus.content, Audio) else corpus.content.width
    longest = corpus.length_of(params.data.max_frames, params)
    length = int(corpus.lengths.min()) if params.data.whole_utterances else longest
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    size = 4 * width * length * params.train.batch_size // workers
    if _COPIES_OF_A_BATCH * size > min(limit for limit in limits if limit > 0):
        raise MemoryError


@contextmanager
def naming_oversized_keys(params: Params) -> Iterator[None]:
    """Turns running out of memory into a UserError about the sizes furthest above the usual."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in _SIGNS):
            raise
        found = sorted(
            (each for each in _sizes(params) if each[1].startswith(_SIZING)), reverse=True
        )
        least = max(_SUSPECT, found[0][0] / 100)
        named = {key: value for ratio, key, value in found[:3] if ratio >= least}
        named = named or {"train.batch_size": params.train.batch_size}
        listed = " and ".join(f"{key} {value}" for key, value in named.items())
        remedy = "Lower it" if len(named) == 1 else "Lower them"
        if "train.batch_size" in named:
            remedy += ", or raise train.accumulate to work through each batch in parts"
        raise UserError(f"Out of memory with {listed}. {remedy}.") from error


def _sizes(section: Any, prefix: str = "") -> Iterator[tuple[float, str, Any]]:
    """(times its default, key, value) for each number, and for each list by its largest."""
    for field in fields(section):
        value, key = getattr(section, field.name), prefix + field.name
        if is_dataclass(value):
            yield from _sizes(value, f"{key}.")
        elif isinstance(value, dict):
            for name, each in value.items():
                yield _largest(each) / _USUAL_WITH_NO_DEFAULT, f"{key}.{name}", each
        elif not isinstance(value, float) or (prefix == "frontend." and field.default):
            usual = _largest(None if field.default is MISSING else field.default)
            shown = list(value) if isinstance(value, tuple) else value
            yield _largest(value) / (usual or _USUAL_WITH_NO_DEFAULT), key, shown


def _largest(value: object) -> float:
    if isinstance(value, tuple):
        return max((each for each in value if type(each) is int), default=0)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else 0
