"""Translates other projects' parameter files. Nothing outside this package knows their keys."""

from typing import Any


def translate(content: dict[str, Any], where: str) -> dict[str, Any]:
    return content
