"""Settings that affect the whole process. Commands apply them; `import tfspk` never does."""

import ctypes
import gc
import importlib
import logging
import os
import platform
import sys
from contextlib import nullcontext

from tfspk.base.terminal import native_messages_hidden

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_PYTHONS_THRESHOLDS, _OBJECTS_A_COLLECTION = (700, 2000), 100_000


def start_tensorflow(verbose: bool) -> None:
    """Imports TensorFlow, quietly and set up for speed. The user's own variables win."""
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # Otherwise each validation clip read from gs:// fetches 64 MB.
    os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "4")
    if not verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    _keep_freed_memory()
    _collect_garbage_less_often()
    with nullcontext() if verbose else native_messages_hidden():
        tensorflow = importlib.import_module("tensorflow")
        tensorflow.config.list_physical_devices()
    if not verbose:
        tensorflow.get_logger().setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)


def _keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, only to fault it in again."""
    tuned_by_user = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned_by_user:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_ARENA_MAX, 1)  # The other arenas map anything over 64 MB regardless.
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _collect_garbage_less_often() -> None:
    """Importing TensorFlow and tracing a network make millions of objects that all stay."""
    if gc.get_threshold()[0] in _PYTHONS_THRESHOLDS:
        gc.set_threshold(_OBJECTS_A_COLLECTION)
