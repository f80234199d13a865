"""Reads JSON and YAML into plain data, within limits on its size and depth."""

import json
import re
from collections.abc import Iterable
from itertools import chain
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
_TRAILING_COMMA = re.compile(r",\s*[]}]")


def read_document(path: Path) -> dict[str, Any]:
    """A parameter file's content. A name that ends in .json is JSON, and any other is YAML.

    The keys of several YAML documents are joined. The limits hold for the file as a whole.
    """
    text = read_text(path, MAX_BYTES)
    if not text.strip():
        remedy = "Start from one of the recipes in params/."
        raise UserError(f"{path} is empty.", remedy, path=path, code="malformed_file")
    try:
        documents = [_load_json(text)] if path.suffix.lower() == ".json" else _load_yaml(text)
        tables = [document for document in documents if document is not None]
        if tables and all(isinstance(table, dict) for table in tables):
            return _within_limits(_unique_keys(pair for table in tables for pair in table.items()))
    except UserError as error:
        raise error.within(str(path), path) from None
    cause = f"{path} must hold keys and their values, like the recipes in params/."
    raise UserError(cause, path=path, code="malformed_file")


def parse_yaml(text: str) -> Any:
    """Parses a single YAML value."""
    value, *others = _load_yaml(text) or [None]
    if others:
        raise UserError("not valid YAML (expected a single document).", code="malformed_file")
    return _within_limits(value)


def _load_yaml(text: str) -> list[Any]:
    # YAML refuses tabs, and would take the no-break spaces of a web page for part of a key.
    spaced = re.sub(r"(?m)(^|[:,-])[ \t\xa0]+", lambda gap: gap[0].replace("\xa0", " "), text)
    spaced = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(8), spaced)
    try:
        return list(yaml.load_all(spaced.replace("\t", " "), _Loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _syntax_error(text, line, f"YAML ({error.problem})") from None
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise UserError(f"not valid YAML ({error}).", code="malformed_file") from None
    except RecursionError:
        raise UserError(_TOO_DEEP, code="limit_exceeded") from None


def _load_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        problem = f"JSON ({error.msg})"
        if text[error.pos :].startswith(("/", "#")):
            problem = "JSON (it has no comments; YAML does)"
        elif any(error.pos in range(*comma.span()) for comma in _TRAILING_COMMA.finditer(text)):
            problem = "JSON (remove the comma before the closing bracket)"
        raise _syntax_error(text, error.lineno, problem) from None
    except ValueError as error:
        raise UserError(f"not valid JSON ({error}).", code="malformed_file") from None
    except RecursionError:
        raise UserError(_TOO_DEEP, code="limit_exceeded") from None


def _syntax_error(text: str, number: int, problem: str) -> UserError:
    line = "".join(text.split("\n")[number - 1 : number])
    shown = f" The line is {line[:80]!r}." if line.strip() else ""
    remedy = "Indent with spaces only." if "YAML (" in problem and line.startswith("\t") else ""
    return UserError(f"line {number}: not valid {problem}.{shown}", remedy, code="malformed_file")


def _unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise UserError(f"the key '{key}' is given twice.", "Keep one.", code="malformed_file")
        table[key] = value
    return table


def _within_limits(content: Any) -> Any:
    """Returns `content`, unless it is nested too deeply or holds too many values."""
    pending, seen = [(content, 0)], 0
    while pending:
        value, depth = pending.pop()
        seen += 1
        if seen > MAX_VALUES:
            raise UserError(_TOO_MANY, code="limit_exceeded")
        if isinstance(value, dict | list):
            if depth == MAX_NESTING:
                raise UserError(_TOO_DEEP, code="limit_exceeded")
            children = value.values() if isinstance(value, dict) else value
            pending.extend((child, depth + 1) for child in children)
    return content


class _Loader(yaml.SafeLoader):
    """Reads numbers as YAML 1.2 does: 1e-3 is a number, 010 is ten, and 1:30 or a date is text."""

    nodes_seen = 0

    def construct_decimal(self, node: Any) -> int:
        return int(self.construct_scalar(node))

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        _unique_keys((key.value, None) for key, _ in node.value if isinstance(key.value, str))
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        """Counts the nodes first, since a few lines of aliases and merges can fill the memory."""
        pending = [node]
        while pending:
            parent = pending.pop()
            if isinstance(parent, yaml.CollectionNode):
                is_mapping = isinstance(parent, yaml.MappingNode)
                children = list(chain(*parent.value)) if is_mapping else parent.value
                pending += children
                self.nodes_seen += len(children)
            if self.nodes_seen > MAX_VALUES:
                raise UserError(_TOO_MANY, code="limit_exceeded")
        return super().construct_document(node)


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
