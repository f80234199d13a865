"""The Pythons and systems that tfspk runs on, which are those that its dependencies are built for.

make and pip run this file before anything is installed, on whatever Python the user has. So it
imports only the standard library, and keeps to the syntax of Python 3.6.
"""

import platform
import sys
import sysconfig

OLDEST_PYTHON, NEWEST_PYTHON = (3, 10), (3, 14)
_PROCESSORS = {"linux": ("x86_64", "aarch64"), "darwin": ("arm64",)}
_GLIBC_OF_THE_LOCK, _MACOS_OF_THE_LOCK = (2, 28), (14,)


def why_unsupported() -> str:
    """One sentence on why tfspk cannot run here and what to do, or "" where it can."""
    return _wrong_system() or _wrong_python()


def why_lock_does_not_fit() -> str:
    """Why the versions in constraints.txt need a newer system than this one, or "" if they fit."""
    if sys.platform == "darwin":
        name, version, needed = "macOS", platform.mac_ver()[0], _MACOS_OF_THE_LOCK
    else:
        name, version, needed = "glibc", platform.libc_ver()[1], _GLIBC_OF_THE_LOCK
    if tuple(map(int, version.split("."))) >= needed:
        return ""
    return (
        f"tfspk's locked packages need {name} {dotted(needed)} or later, and this is {version}: "
        "add LOCK= to the make command, and pip will look for older ones."
    )


def dotted(version: "tuple[int, ...]") -> str:
    return ".".join(map(str, version))


def _wrong_system() -> str:
    processor, remedy = platform.machine(), "use one of those"
    if sys.platform in ("win32", "cygwin", "msys"):
        found, remedy = "Windows", "install it inside WSL2"
    elif platform.release().endswith("-Microsoft"):  # WSL2's kernel ends in "-WSL2".
        found, remedy = "WSL1", "install it inside WSL2"
    elif sys.platform not in _PROCESSORS:
        found = sys.platform
    elif sys.platform == "darwin" and processor not in _PROCESSORS["darwin"]:
        found, remedy = "a Python for Intel Macs", "use an arm64 Python or a Linux container"
    elif processor not in _PROCESSORS[sys.platform] or sys.maxsize < 2**32:
        found = f"{sys.maxsize.bit_length() + 1}-bit Linux on {processor}"
    elif sys.platform == "linux" and platform.libc_ver()[0] != "glibc":
        found, remedy = "a Linux without glibc", "use one such as Debian"
    else:
        return ""
    return (
        "tfspk runs on Linux and WSL2 (x86-64 or ARM64) and on Macs with Apple silicon, "
        f"and this is {found}: {remedy}."
    )


def _wrong_python() -> str:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        found = "a free-threaded build"
    elif platform.python_implementation() != "CPython":
        found = platform.python_implementation()
    elif not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
        found = f"Python {dotted(sys.version_info[:2])}"
    else:
        return ""
    return (
        f"tfspk needs the standard Python {dotted(OLDEST_PYTHON)} to {dotted(NEWEST_PYTHON)}, and "
        f"this is {found}: use one of those, as in `make train PYTHON=python3.12`."
    )


if __name__ == "__main__":
    refusal = why_unsupported()
    if not refusal and "--locked" in sys.argv:
        refusal = why_lock_does_not_fit()
    if refusal:
        sys.exit(refusal)
