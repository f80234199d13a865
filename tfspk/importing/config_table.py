"""Reads values from another project's YAML file. Its tags stay text: nothing is built or run."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from tfspk.base.errors import UserError
from tfspk.base.text import read_text
from tfspk.config.documents import MAX_BYTES, MAX_NESTING, parse_yaml
from tfspk.config.schema import ParamError, parse

_REQUIRED: Any = object()


def config_beside(checkpoint: Path, usual_name: str) -> Path | None:
    beside = [checkpoint.with_suffix(".yaml"), checkpoint.with_name(usual_name)]
    return next((path for path in beside if path.is_file()), None)


def missing_config(checkpoint: Path, usual_name: str, more_advice: str = "") -> UserError:
    cause = (
        f"There is no {usual_name} beside {checkpoint}, and the weights alone do not say how the "
        "features are made."
    )
    remedy = f"Name that file with `config`{more_advice}."
    return UserError(cause, remedy, path=checkpoint, code="not_found")


@dataclass(frozen=True)
class ConfigTable:
    """One table of a file. `tag` is as written, such as `!new:speechbrain.lobes.features.Fbank`."""

    where: str
    nodes: dict[str, yaml.Node]
    tag: str = ""
    prefix: str = ""
    top: ConfigTable | None = None

    @classmethod
    def read(cls, path: Path) -> ConfigTable:
        return cls.from_text(read_text(path, MAX_BYTES), str(path))

    @classmethod
    def from_text(cls, text: str, where: str) -> ConfigTable:
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            line = f", line {mark.line + 1}" if mark else ""
            problem = getattr(error, "problem", "it cannot be parsed")
            cause = f"{where}{line}: not valid YAML ({problem})."
            raise UserError(cause, path=where, code="malformed_file") from None
        if not isinstance(root, yaml.MappingNode):
            cause = f"{where} must hold the model's settings, as keys and values."
            raise UserError(cause, path=where, code="malformed_file")
        return cls(where, {})._filled_from(root)

    def section(self, key: str) -> ConfigTable:
        """The table under a key. It is empty if the key is missing, or is a bare tag."""
        node, prefix = self._node(key), f"{self.prefix}{key}."
        empty = ConfigTable(self.where, {}, node.tag if node else "", prefix, self.top or self)
        if isinstance(node, yaml.MappingNode):
            return empty._filled_from(node)
        if node is None or node.value in ("", "null"):
            return empty
        raise self.error(key, "must be a table of keys and values.")

    def get(self, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
        """The key's value, checked against the annotation `kind`."""
        if (node := self._node(key)) is None:
            if default is _REQUIRED:
                raise self.error(key, "is missing.")
            return default
        try:
            return parse(kind, self._value(key, node), key)
        except ParamError as error:
            raise self.error(error.key, error.problem, error.remedy, node) from None

    def require(self, **supported: Any) -> None:
        """Refuses a key that is present with another value than the one given here."""
        for key, wanted in supported.items():
            node = self._node(key)
            if node is not None and (found := self._value(key, node)) != wanted:
                shown = f"is {json.dumps(found)[:80]}, but tfspk imports only {json.dumps(wanted)}."
                raise self.error(key, shown, node=node)

    def allow_only(self, *keys: str) -> None:
        if others := self.nodes.keys() - set(keys):
            raise self.error(min(others), "is a setting that tfspk cannot import.")

    def error(
        self, key: str, problem: str, remedy: str = "", node: yaml.Node | None = None
    ) -> UserError:
        """An error with the key's line, or with that of `node` if the key only refers to it."""
        node = node or self.nodes.get(key)
        line = f", line {node.start_mark.line + 1}" if node else ""
        cause = f"{self.where}{line}: {self.prefix}{key} {problem}"
        return UserError(cause, remedy, path=self.where, code="invalid_parameter")

    def _filled_from(self, node: yaml.MappingNode) -> ConfigTable:
        table: dict[str, yaml.Node] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            if name in table or name == "<<":
                raise self.error(name, "repeats or merges keys.", "Write each one out, once.", key)
            table[name] = value
        return replace(self, nodes=table)

    def _node(self, key: str) -> yaml.Node | None:
        return self._followed(key, self.nodes[key]) if key in self.nodes else None

    def _followed(self, key: str, node: yaml.Node) -> yaml.Node:
        """What HyperPyYAML's `!ref <name>` points to."""
        top = (self.top or self).nodes
        for _ in range(MAX_NESTING):
            if node.tag not in ("!ref", "!copy"):
                return node
            name = re.fullmatch(r"<(\w+)>", node.value) if isinstance(node.value, str) else None
            if name is None or name[1] not in top:
                break
            node = top[name[1]]
        raise self.error(key, "refers to no plain value in this file.", "Write the value out.")

    def _value(self, key: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [self._scalar(key, self._followed(key, item)) for item in node.value]
        return self._scalar(key, node)

    def _scalar(self, key: str, node: yaml.Node) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            raise self.error(key, "must be one value or a list of them.")
        if node.tag.startswith("!"):
            return node.tag
        return node.value if node.style else parse_yaml(node.value)
