"""The library's messages, as a command prints them."""

import re
from argparse import Action, ArgumentParser, _SubParsersAction
from collections.abc import Iterator

from tfspk.base.system import missing_package

_ARGUMENT = re.compile(r"`([a-z_][a-z0-9_]*)(?:=([^`]*))?`")


def spelled_as_flags(parser: ArgumentParser, message: str) -> str:
    """The library names an argument as `far`, `far=0.1`, `vad=False` or `overrides=seed=1`.

    A command says --far, --far 0.1, --no-vad and --set seed=1, where it has such a flag.
    """
    actions = {action.dest: action for action in _actions_of(parser)}

    def spell(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in actions:
            return match[0]
        if not (flags := actions[name].option_strings):
            return str(actions[name].metavar or name)
        if actions[name].nargs == 0:
            return flags[-1 if value == "False" else 0]
        return flags[0] if value is None else " ".join([flags[0], value.strip('"')])

    return _ARGUMENT.sub(spell, message)


def describe_failure(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return str(missing_package(error))
    if isinstance(error, MemoryError):
        detail = f" ({error})" if str(error) else ""
        return f"Out of memory{detail}. Free some, or give less data at a time."
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"Cannot use {error.filename}: {error.strerror}."
    return str(error)


def _actions_of(parser: ArgumentParser) -> Iterator[Action]:
    for action in parser._actions:
        yield action
        if isinstance(action, _SubParsersAction):
            for each in action.choices.values():
                yield from _actions_of(each)
