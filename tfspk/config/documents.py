"""Reads JSON and YAML into plain data, within limits, and without YAML's surprises."""

import json
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml

from tfspk.base.errors import UserError
from tfspk.base.text import read_text

MAX_BYTES = 64 * 1024
MAX_NESTING = 16
MAX_VALUES = 10_000

_TOO_DEEP = f"it nests deeper than the limit of {MAX_NESTING} levels."


def read_document(path: Path) -> dict[str, Any]:
    """A parameter file's content. A name that ends in .json is JSON, and any other is YAML."""
    text = read_text(path, MAX_BYTES)
    try:
        content = _parse_json(text) if path.suffix.lower() == ".json" else parse_yaml(text)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold keys and their values, like the recipes in params/.")
    return content


def parse_yaml(text: str) -> Any:
    # Tabs are white space everywhere but in YAML's indentation.
    text = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(8), text).replace("\t", " ")
    try:
        _check_nesting(text)
        return _within_limits(yaml.load(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UserError(f"{line}not valid YAML ({error.problem}).") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise UserError(f"not valid YAML ({error}).") from None


def _parse_json(text: str) -> Any:
    try:
        return _within_limits(json.loads(text, object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        raise UserError(f"line {error.lineno}: not valid JSON ({error.msg}).") from None
    except ValueError as error:
        raise UserError(f"not valid JSON ({error}).") from None
    except RecursionError:
        raise UserError(_TOO_DEEP) from None


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise UserError(f"the key '{key}' is given twice. Keep one.")
        table[key] = value
    return table


def _check_nesting(text: str) -> None:
    """Stops early: PyYAML takes quadratic time over deep brackets, then overflows the stack."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            raise UserError(_TOO_DEEP)


def _within_limits(content: Any) -> Any:
    """YAML's aliases can make a short file stand for an endless tree."""
    pending, seen = [(content, 0)], 0
    while pending:
        value, depth = pending.pop()
        seen += 1
        if depth > MAX_NESTING:
            raise UserError(_TOO_DEEP)
        if seen > MAX_VALUES:
            raise UserError(f"it holds more than the limit of {MAX_VALUES:,} values.")
        if isinstance(value, dict | list):
            children = value.values() if isinstance(value, dict) else value
            pending.extend((child, depth + 1) for child in children)
    return content


class _Loader(yaml.SafeLoader):
    """Reads numbers as YAML 1.2 does: 1e-3 is a number, 010 is ten, and 1:30 or a date is text."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        own = (key.value for key, _ in node.value if isinstance(key.value, Hashable))
        if not getattr(node, "flattened", False):
            _without_repeats((key, None) for key in own)
            vars(node)["flattened"] = True
        super().flatten_mapping(node)
        if len(node.value) > MAX_VALUES:
            raise UserError(f"it holds more than the limit of {MAX_VALUES:,} values.")


_TAG = "tag:yaml.org,2002:"
_Loader.yaml_implicit_resolvers = {
    first: [rule for rule in rules if rule[0].removeprefix(_TAG) in ("bool", "null", "merge")]
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(_TAG + "int", re.compile(r"[-+]?[0-9][0-9_]*$"), list("-+0123456789"))
_Loader.add_implicit_resolver(
    _TAG + "float",
    re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"),
    list("-+.0123456789"),
)
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))
