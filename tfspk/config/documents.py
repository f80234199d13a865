"""Reads JSON and YAML into plain data, within limits, and without YAML's surprises."""

import json
import re
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml

from tfspk.base.errors import UserError
from tfspk.base.text import read_text

MAX_BYTES = 64 * 1024
MAX_NESTING = 16
MAX_VALUES = 10_000

_TOO_DEEP = f"it nests deeper than the limit of {MAX_NESTING} levels."
_TOO_MANY = f"it holds more than the limit of {MAX_VALUES:,} values."
_LAST_COMMA = re.compile(r",\s*[]}]")


def read_document(path: Path) -> dict[str, Any]:
    """A parameter file's content. A name that ends in .json is JSON, and any other is YAML.

    The keys of several YAML documents are joined. The limits hold for the file as a whole.
    """
    text = read_text(path, MAX_BYTES)
    if not text.strip():
        raise UserError(f"{path} is empty. Start from one of the recipes in params/.")
    try:
        is_json = path.suffix.lower() == ".json"
        content = _parse_json(text) if is_json else _parse_yaml(text, _load_joined)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold keys and their values, like the recipes in params/.")
    return content


def parse_yaml(text: str) -> Any:
    """One value."""
    return _parse_yaml(text, lambda checked: yaml.load(checked, _Loader))


def _load_joined(text: str) -> dict[Any, Any] | None:
    """None unless there are documents, and each that is not empty is a table."""
    documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
    if not documents or not all(isinstance(each, dict) for each in documents):
        return None
    return _without_repeats(pair for each in documents for pair in each.items())


def _parse_yaml(text: str, load: Callable[[str], Any]) -> Any:
    spaced = _with_plain_spaces(text)
    try:
        _check_before_building(spaced)
        return _within_limits(load(spaced))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _syntax_error(text, line, f"YAML ({error.problem})") from None
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise UserError(f"not valid YAML ({error}).") from None


def _parse_json(text: str) -> Any:
    try:
        return _within_limits(json.loads(text, object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        problem = f"JSON ({error.msg})"
        if text[error.pos :].startswith(("/", "#")):
            problem = "JSON (it has no comments; YAML does)"
        elif any(found.start() <= error.pos < found.end() for found in _LAST_COMMA.finditer(text)):
            problem = "JSON (remove the comma before the closing bracket)"
        raise _syntax_error(text, error.lineno, problem) from None
    except ValueError as error:
        raise UserError(f"not valid JSON ({error}).") from None
    except RecursionError:
        raise UserError(_TOO_DEEP) from None


def _with_plain_spaces(text: str) -> str:
    """YAML refuses tabs, and would read a web page's no-break spaces as part of a key or value."""
    text = re.sub(r"(?m)(^|[:,-])[ \t\xa0]+", lambda gap: gap[0].replace("\xa0", " "), text)
    return re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(8), text).replace("\t", " ")


def _syntax_error(text: str, number: int, problem: str) -> UserError:
    line = "".join(text.split("\n")[number - 1 : number])
    shown = f" The line is {line[:80]!r}." if line.strip() else ""
    advice = " Indent with spaces only." if "YAML (" in problem and line.startswith("\t") else ""
    return UserError(f"line {number}: not valid {problem}.{shown}{advice}")


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise UserError(f"the key '{key}' is given twice. Keep one.")
        table[key] = value
    return table


def _check_before_building(text: str) -> None:
    """PyYAML overflows the stack on deep brackets, and aliases can stand for an endless tree."""
    unfinished: list[tuple[str | None, int]] = []  # Each one's anchor, and the count at its start.
    sizes: dict[str | None, int] = {}
    count = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES  # An alias inside its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unfinished.pop()
            sizes[anchor] = count - start
        if isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 1)
        else:
            count += isinstance(event, yaml.NodeEvent)
        if len(unfinished) > MAX_NESTING:
            raise UserError(_TOO_DEEP)
        if count > MAX_VALUES:
            raise UserError(_TOO_MANY)


def _within_limits(content: Any) -> Any:
    pending, seen = [(content, 0)], 0
    while pending:
        value, depth = pending.pop()
        seen += 1
        if depth > MAX_NESTING:
            raise UserError(_TOO_DEEP)
        if seen > MAX_VALUES:
            raise UserError(_TOO_MANY)
        if isinstance(value, dict | list):
            children = value.values() if isinstance(value, dict) else value
            pending.extend((child, depth + 1) for child in children)
    return content


class _Loader(yaml.SafeLoader):
    """Reads numbers as YAML 1.2 does: 1e-3 is a number, 010 is ten, and 1:30 or a date is text."""

    def construct_decimal(self, node: Any) -> int:
        return int(self.construct_scalar(node))

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        own = (key.value for key, _ in node.value if isinstance(key.value, Hashable))
        if not getattr(node, "flattened", False):
            _without_repeats((key, None) for key in own)
            vars(node)["flattened"] = True
        super().flatten_mapping(node)


_TAG = "tag:yaml.org,2002:"
_Loader.yaml_implicit_resolvers = {
    first: [rule for rule in rules if rule[0].removeprefix(_TAG) in ("bool", "null", "merge")]
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(_TAG + "int", re.compile(r"[-+]?[0-9][0-9_]*$"), list("-+0123456789"))
_Loader.add_implicit_resolver(
    _TAG + "float",
    re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$"),
    list("-+.0123456789"),
)
_Loader.yaml_constructors = {
    tag: build
    for tag, build in yaml.SafeLoader.yaml_constructors.items()
    if tag is None or tag.removeprefix(_TAG) in ("bool", "null", "float", "str", "seq", "map")
}
_Loader.add_constructor(_TAG + "int", _Loader.construct_decimal)
