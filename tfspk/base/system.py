"""What tfspk runs on: the operating system, the optional packages, and the process's end."""

import logging
import os
import platform
import shlex
import shutil
import sys
import threading
import weakref
from importlib.util import find_spec
from pathlib import Path

from tfspk.base.errors import UserError

_abrupt = threading.Event()


def require_supported_system() -> None:
    """Reading and locking need POSIX calls, and TensorFlow has builds for no other system."""
    if sys.platform not in ("linux", "darwin"):
        windows = sys.platform in ("win32", "cygwin", "msys")
        found = "Windows" if windows else sys.platform
    elif platform.release().endswith("-Microsoft"):  # WSL2's kernel ends in "-WSL2".
        windows, found = True, "WSL1"
    else:
        return
    remedy = "Install it inside WSL2." if windows else "Use one of those, or a Linux container."
    raise UserError(f"tfspk runs on Linux, macOS or WSL2, and this is {found}. {remedy}")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
