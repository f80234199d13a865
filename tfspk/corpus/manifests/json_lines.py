"""Files with one JSON object on each line, plain or gzipped, and checked access to fields."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError
from tfspk.base.text import numbered_lines, read_start

_MAX_SECONDS = 1e9


@dataclass(frozen=True)
class Entry:
    """A JSON object, with its file and line for messages. A null field counts as absent."""

    place: str
    fields: dict[str, Any]

    def optional_name(self, key: str) -> str | None:
        """A string, or a whole number as one: speakers are often numbered."""
        value = self.fields.get(key)
        if value is None:
            return None
        if type(value) not in (str, int):
            raise self.wrong(key, "a string")
        return str(value).strip() or None

    def name(self, key: str) -> str:
        if (value := self.optional_name(key)) is None:
            raise self.wrong(key, "a string")
        return value

    def seconds(self, key: str, least: float = 0) -> float | None:
        """A number, which some tools write in quotes."""
        if (value := self.fields.get(key)) is None:
            return None
        with suppress(ValueError, TypeError, OverflowError):
            if not isinstance(value, bool) and least <= float(value) < _MAX_SECONDS:
                return float(value)
        raise self.wrong(key, "a number of seconds, from 0 up")

    def numbers(self, key: str) -> list[int]:
        """A whole number or a list of them, as a list."""
        value = self.fields.get(key)
        values = [] if value is None else value if isinstance(value, list) else [value]
        if not all(type(each) in (int, float) and each % 1 == 0 for each in values):
            raise self.wrong(key, "a whole number or a list of them")
        return [int(each) for each in values]

    def child(self, key: str) -> Entry:
        if not isinstance(value := self.fields.get(key), dict):
            raise self.wrong(key, "an object")
        return Entry(self.place, value)

    def children(self, key: str) -> list[Entry]:
        values = self.fields.get(key) or []
        if not isinstance(values, list) or not all(isinstance(each, dict) for each in values):
            raise self.wrong(key, "a list of objects")
        return [Entry(self.place, each) for each in values]

    def wrong(self, key: str, expected: str) -> UserError:
        found = json.dumps(self.fields[key])[:80] if key in self.fields else "missing"
        return UserError(f"{self.place}: '{key}' is {found}. Make it {expected}.")


def is_json_lines(path: Path) -> bool:
    named = path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl"))
    return path.is_file() and (named or read_start(path).lstrip().startswith("{"))


def read_entries(path: Path) -> Iterator[Entry]:
    for number, line in numbered_lines(path):
        place = f"{path}, line {number}"
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise UserError(
                f"{place} is not a JSON object: {line[:80]}. Write one whole object on each line."
            )
        yield Entry(place, fields)
