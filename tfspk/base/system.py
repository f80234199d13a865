"""What tfspk runs on: the cores, the optional packages, and the process's end."""

import logging
import math
import os
import shlex
import shutil
import sys
import threading
import weakref
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.base.platforms import why_unsupported

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_abrupt = threading.Event()


def require_supported_system() -> None:
    if refusal := why_unsupported():
        raise UserError(refusal)


def usable_cores() -> int:
    """How many threads can run at once: the process's cores, or its CPU quota if that is less."""
    return min([_visible_cores(), *map(math.ceil, _cpu_quotas())])


def fit_libraries_to_quota() -> None:
    """BLAS, OpenMP and TensorFlow start a thread for each core, however small the CPU quota is.

    The user's own variables win, and without a quota nothing is changed.
    """
    cores = usable_cores()
    if cores == _visible_cores():
        return
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(cores))
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(cores))
    if not os.environ.keys() & {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}:
        from threadpoolctl import threadpool_limits

        os.environ["OMP_NUM_THREADS"] = str(cores)  # For the libraries that are loaded later.
        threadpool_limits(cores)


def _visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cpu_quotas() -> Iterator[float]:
    """In cores, of the process's control group and each one above it, under cgroup v1 or v2.

    Docker's --cpus, a Kubernetes limit and systemd's CPUQuota each set one.
    """
    for membership in _text_of(_OWN_CGROUPS).splitlines():
        _, controllers, name = membership.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in [group, *group.parents]:
            if not controllers:
                files = [_CGROUPS / level / "cpu.max"]
            elif "cpu" in controllers.split(","):
                files = [_CGROUPS / "cpu" / level / f"cpu.cfs_{x}_us" for x in ("quota", "period")]
            else:
                break
            match " ".join(map(_text_of, files)).split():
                case [quota, period] if quota.isdigit():  # "max" and "-1" stand for no quota.
                    yield int(quota) / int(period)


def _text_of(path: Path) -> str:
    """Empty where the kernel has no such file, or hides it."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def unused_gpu() -> str | None:
    """Where TensorFlow finds no GPU: what to do, if NVIDIA's driver is there and not shut out."""
    has_driver = shutil.which("nvidia-smi") or Path("/proc/driver/nvidia/version").exists()
    if not has_driver or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    return (
        "This machine has NVIDIA's driver, but TensorFlow finds no GPU, so the CPU is used. "
        f"Install CUDA's libraries: {install_command('[gpu]')}\n"
        "If they are there, check nvidia-smi, and run tfspk-doctor --verbose to see what fails."
    )


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises a UserError with the install command, unless all of `modules` are installed."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise UserError(
            f"{purpose} needs {' and '.join(missing)}. Install tfspk's extra '{extra}': "
            + install_command(f"[{extra}]")
        )


def require_full_install(purpose: str, *modules: str) -> None:
    """As `require_extra`, for the packages that only the install for servers leaves out."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise _lacking(purpose, " and ".join(missing))


def missing_package(error: ModuleNotFoundError) -> UserError:
    return _lacking("This", str(error.name).partition(".")[0])


def _lacking(purpose: str, packages: str) -> UserError:
    return UserError(
        f"{purpose} needs {packages}, which this installation lacks. "
        f"Install all of tfspk: {install_command()}"
    )


def install_command(extras: str = "") -> str:
    checkout, project = Path(__file__).parents[2], [f"PATH_TO_TFSPK{extras}"]
    if (checkout / "setup.cfg").is_file():
        project = ["--editable", f"{checkout}{extras}"]
    return shlex.join([sys.executable, "-m", "pip", "install", *project])


def leave_abruptly() -> None:
    """Notes that native code would hang or abort if this process ended in the usual way."""
    _abrupt.set()


def leave(status: int) -> int:
    """The last thing a command does. Returns `status`, unless it has to end the process itself."""
    if _abrupt.is_set():
        weakref.finalize._exitfunc()  # type: ignore[attr-defined]  # Removes temporary folders.
        logging.shutdown()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status
