import platform
import sys

import pytest

from tfspk.base.errors import UserError
from tfspk.base.system import require_full_install, require_supported_system


@pytest.mark.parametrize(
    ("system", "release", "refused_as"),
    [
        ("linux", "6.8.0-45-generic", None),
        ("linux", "5.15.153.1-microsoft-standard-WSL2", None),
        ("darwin", "23.6.0", None),
        ("linux", "4.4.0-19041-Microsoft", "WSL1"),
        ("win32", "11", "Windows"),
        ("freebsd14", "14.1-RELEASE", "freebsd14"),
    ],
)
def test_other_systems_are_refused_by_name(monkeypatch, system, release, refused_as):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(platform, "release", lambda: release)
        if refused_as is None:
            require_supported_system()
        else:
            with pytest.raises(UserError, match=f"Linux, macOS or WSL2, and this is {refused_as}"):
                require_supported_system()


def test_a_missing_package_comes_with_theinstall_command():
    require_full_install("Reading", "json")
    with pytest.raises(UserError, match=r"^Packing needs absent, which .* -m pip install "):
        require_full_install("Packing", "json", "absent")
