"""The errors that scoring raises most often, each with its code."""

from functools import partial
from pathlib import Path

from tfspk.base.errors import UserError

invalid_argument = partial(UserError, code="invalid_argument")
not_enough_data = partial(UserError, code="not_enough_data")
wrong_model = partial(UserError, code="wrong_model")


def malformed(path: Path, cause: str, remedy: str) -> UserError:
    return UserError(cause, remedy, path=path, code="malformed_file")
