"""Helpers for the arguments of the public functions."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import TypeVar

from tfspk.base.errors import did_you_mean

File = str | PathLike[str]
Content = TypeVar("Content")


def opened(given: File | Content, read: Callable[[Path], Content]) -> Content:
    """Reads the file if `given` is a path. Any other value is taken to be the content already."""
    return read(Path(given).expanduser()) if isinstance(given, str | PathLike) else given


def name_of(given: object, otherwise: str) -> str:
    """The name of an argument in messages: its path if it is one, and else `otherwise`."""
    return str(Path(given)) if isinstance(given, str | PathLike) else otherwise


def check_keywords(function: str, arguments: Mapping[str, object], known: type) -> None:
    """Refuses a keyword that the TypedDict `known` lacks, as Python would, and suggests another."""
    if unknown := sorted(arguments.keys() - known.__annotations__.keys()):
        advice = did_you_mean(unknown[0], known.__annotations__)
        raise TypeError(f"{function}() got an unexpected keyword argument '{unknown[0]}'. {advice}")
