"""Running out of memory: predicts it where it is certain, and names the keys that caused it."""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from tfspk.base.errors import UserError
from tfspk.config import Params
from tfspk.config.params import NETWORK
from tfspk.training.data import TrainingData

_KEYS_THAT_COST_MEMORY = (*NETWORK, "objective", "task", "data", "augment", "train.batch_size")
_USUAL_SIZE = 512  # A key with no default is compared with this.
_SUSPICIOUS_RATIO = 4  # A key is named only if it is at least this many times its default.
_COPIES_OF_A_BATCH = 2  # There is at least one as it is read, and one as the step takes it.
# TensorFlow and NumPy raise many classes of error for this, so it is recognised by the message.
_OUT_OF_MEMORY = (
    "OOM when allocating",
    "Out of memory",
    "bad_alloc",
    "Cannot parse tensor from proto",  # The graph optimiser has added too large a constant.
    "overflow when multiplying",
    "array is too big",
)


def require_room_for_a_batch(data: TrainingData, workers: int) -> None:
    """Raises MemoryError at once, where the system might kill the process after some minutes."""
    params, corpus = data.card.params, data.train
    longest = corpus.length_of(params.data.max_frames, params)
    length = int(corpus.lengths.min()) if params.data.whole_utterances else longest
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    batch_bytes = 4 * corpus.width * length * params.train.batch_size // workers
    if _COPIES_OF_A_BATCH * batch_bytes > min(limit for limit in limits if limit > 0):
        raise MemoryError


@contextmanager
def naming_oversized_keys(params: Params) -> Iterator[None]:
    """Turns running out of memory into a UserError about the keys furthest above their defaults."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        says_so = any(text in str(error) for text in _OUT_OF_MEMORY)
        if not says_so and not isinstance(error, MemoryError):
            raise
        sizes = [size for size in _sizes(params) if size[1].startswith(_KEYS_THAT_COST_MEMORY)]
        largest = sorted(sizes, reverse=True)[:3]
        least_ratio = max(_SUSPICIOUS_RATIO, largest[0][0] / 100)
        named = {key: value for ratio, key, value in largest if ratio >= least_ratio}
        named = named or {"train.batch_size": params.train.batch_size}
        cause = "Out of memory with " + " and ".join(f"{key} {named[key]}" for key in named)
        remedy = "Lower it" if len(named) == 1 else "Lower them"
        if "train.batch_size" in named:
            remedy += ", or raise train.accumulate to work through each batch in parts"
        raise UserError(f"{cause}.", f"{remedy}.", code="limit_exceeded") from error


def _sizes(section: Any, prefix: str = "") -> Iterator[tuple[float, str, Any]]:
    """Yields (ratio to the default, key, value). A list counts as its largest number."""
    for field in fields(section):
        value, key = getattr(section, field.name), prefix + field.name
        if is_dataclass(value):
            yield from _sizes(value, f"{key}.")
        elif isinstance(value, dict):
            for name, entry in value.items():
                yield _largest(entry) / _USUAL_SIZE, f"{key}.{name}", entry
        elif not isinstance(value, float) or (prefix == "frontend." and field.default):
            usual = _largest(None if field.default is MISSING else field.default)
            shown = list(value) if isinstance(value, tuple) else value
            yield _largest(value) / (usual or _USUAL_SIZE), key, shown


def _largest(value: object) -> float:
    if isinstance(value, tuple):
        return max((entry for entry in value if type(entry) is int), default=0)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else 0
