"""Tuning the whole process for TensorFlow. Commands do it; `import tfspk` never does."""

import ctypes
import gc
import logging
import os
import platform
from functools import partial

from absl import logging as absl_logging

from tfspk import framework

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_DEFAULT_GC_THRESHOLDS, _GC_THRESHOLD = (700, 2000), 100_000  # The default depends on the Python.


def claim_process(verbose: bool) -> None:
    """Arranges for the process to be tuned just before TensorFlow starts, if it ever does."""
    framework.before_start[:] = [partial(_set_up, verbose)]


def _set_up(verbose: bool) -> None:
    """Environment variables that the user has set are kept, except for Keras's backend."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # Otherwise each validation clip read from gs:// fetches 64 MB.
    os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "4")
    if not verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        absl_logging.get_absl_logger().setLevel(logging.ERROR)
    _keep_freed_memory()
    _collect_garbage_less_often()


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
    if gc.get_threshold()[0] in _DEFAULT_GC_THRESHOLDS:
        gc.set_threshold(_GC_THRESHOLD)
