"""The library's messages, as a command prints them."""

import re
from argparse import Action, ArgumentParser, _SubParsersAction
from collections.abc import Iterator

from tfspk.base.errors import UserError
from tfspk.base.system import missing_package

_ARGUMENT = re.compile(r"`([a-z_][a-z0-9_]*)(?:=([^`]*))?`")


def spelled_as_flags(parser: ArgumentParser, message: str) -> str:
    """Rewrites the Python arguments that a message names as this command's flags.

    `far=0.1` becomes --far 0.1, `vad=False` --no-vad, and `overrides=seed=1` --set seed=1.
    """
    actions = {action.dest: action for action in _actions_of(parser)}

    def spell(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in actions:
            return match[0]
        flags = actions[name].option_strings
        if not flags:
            return str(actions[name].metavar or name)
        if actions[name].nargs == 0:
            return flags[-1 if value == "False" else 0]
        return flags[0] if value is None else " ".join([flags[0], value.strip('"')])

    return _ARGUMENT.sub(spell, message)


def as_user_error(error: Exception) -> UserError:
    """Explains a missing package, a lack of memory or a failure of the operating system."""
    if isinstance(error, ModuleNotFoundError):
        return missing_package(error)
    if isinstance(error, MemoryError):
        detail = f" ({error})" if str(error) else ""
        return UserError(f"Out of memory{detail}.", "Free some, or give less data at a time.")
    if isinstance(error, OSError) and error.filename and error.strerror:
        return UserError(f"Cannot use {error.filename}: {error.strerror}.")
    return error if isinstance(error, UserError) else UserError(str(error))


def _actions_of(parser: ArgumentParser) -> Iterator[Action]:
    for action in parser._actions:
        yield action
        if isinstance(action, _SubParsersAction):
            for subparser in action.choices.values():
                yield from _actions_of(subparser)
