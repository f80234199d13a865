"""Packages that only some commands need."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from tfspk.base.errors import UserError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises a UserError with the install command, unless all of `modules` are installed."""
    if missing := [name for name in modules if find_spec(name) is None]:
        checkout = Path(__file__).parents[2]
        project = [f"PATH_TO_TFSPK[{extra}]"]
        if (checkout / "setup.cfg").is_file():
            project = ["--editable", f"{checkout}[{extra}]"]
        raise UserError(
            f"{purpose} needs {' and '.join(missing)}. Install tfspk's extra '{extra}': "
            + shlex.join([sys.executable, "-m", "pip", "install", *project])
        )
