"""Packages that only some commands need."""

import shlex
from importlib.util import find_spec
from pathlib import Path

from tfspk.base.errors import UserError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises a UserError with the install command, unless all of `modules` are installed."""
    if missing := [name for name in modules if find_spec(name) is None]:
        checkout = Path(__file__).parents[2]
        project = checkout if (checkout / "setup.cfg").is_file() else "PATH_TO_TFSPK"
        raise UserError(
            f"{purpose} needs {' and '.join(missing)}. Install tfspk's extra '{extra}': "
            f"pip install --editable {shlex.quote(f'{project}[{extra}]')}"
        )
