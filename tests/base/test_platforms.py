import platform
import sys
import sysconfig

import pytest

import tfspk
from tfspk.__main__ import main
from tfspk.base.platforms import why_lock_does_not_fit, why_unsupported

MAC = {"system": "darwin", "processor": "arm64", "libc": ("", "")}


@pytest.fixture
def pretend(monkeypatch):
    """Calls a function as if on another machine. pytest itself must not see the pretence."""

    def pretend(
        function,
        system="linux",
        release="6.8.0-45-generic",
        processor="x86_64",
        bits=64,
        libc=("glibc", "2.36"),
        macos="15.1",
        python=(3, 12, 1),
        implementation="CPython",
        free_threaded=False,
    ):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", system)
            patch.setattr(sys, "maxsize", 2 ** (bits - 1) - 1)
            patch.setattr(sys, "version_info", python)
            patch.setattr(platform, "release", lambda: release)
            patch.setattr(platform, "machine", lambda: processor)
            patch.setattr(platform, "libc_ver", lambda: libc)
            patch.setattr(platform, "mac_ver", lambda: (macos, ("", "", ""), processor))
            patch.setattr(platform, "python_implementation", lambda: implementation)
            patch.setattr(sysconfig, "get_config_var", {"Py_GIL_DISABLED": free_threaded}.get)
            return function()

    return pretend


@pytest.mark.parametrize(
    "machine",
    [
        {"python": (3, 10, 0)},
        {"python": (3, 14, 11)},
        {"processor": "aarch64", "libc": ("glibc", "2.28")},
        {"release": "5.15.153.1-microsoft-standard-WSL2"},
        MAC | {"macos": "14.0"},
    ],
)
def test_the_stated_platforms_are_accepted(pretend, machine):
    assert pretend(why_unsupported, **machine) == pretend(why_lock_does_not_fit, **machine) == ""


@pytest.mark.parametrize(
    ("machine", "name"),
    [
        ({"python": (3, 9, 18)}, "Python 3.9"),
        ({"python": (3, 15, 0)}, "Python 3.15"),
        ({"free_threaded": True}, "a free-threaded build"),
        ({"implementation": "PyPy"}, "PyPy"),
        (MAC | {"processor": "x86_64"}, "a Python for Intel Macs"),
        ({"release": "4.4.0-19041-Microsoft"}, "WSL1"),
        ({"system": "win32", "processor": "AMD64"}, "Windows"),
        ({"system": "freebsd14", "processor": "amd64"}, "freebsd14"),
        ({"processor": "ppc64le"}, "64-bit Linux on ppc64le"),
        ({"processor": "aarch64", "bits": 32}, "32-bit Linux on aarch64"),
        ({"libc": ("", "")}, "a Linux without glibc"),
    ],
)
def test_others_are_refused_by_name(pretend, machine, name):
    assert f"and this is {name}: " in pretend(why_unsupported, **machine)


@pytest.mark.parametrize("machine", [{"libc": ("glibc", "2.17")}, MAC | {"macos": "13.6.1"}])
def test_an_old_system_is_refused_only_the_lock(pretend, machine):
    assert pretend(why_unsupported, **machine) == ""
    assert "add LOCK=" in pretend(why_lock_does_not_fit, **machine)


def test_the_commands_and_the_python_api_give_the_refusal(monkeypatch, capsys):
    monkeypatch.setattr(platform, "python_implementation", lambda: "PyPy")
    assert main(["models"]) == 2
    assert capsys.readouterr().err.count("this is PyPy") == 1
    with pytest.raises(tfspk.UserError, match="this is PyPy"):
        tfspk.__getattr__("load")
