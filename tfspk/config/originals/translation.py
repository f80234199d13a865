"""The record of one translation: which old key each new value came from, and which went unused."""

import json
import logging
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from tfspk.base.errors import UserError, did_you_mean
from tfspk.config.params import Params
from tfspk.config.schema import ParamError, parse, require

log = logging.getLogger(__name__)

Choice = TypeVar("Choice")
# Gives a fresh copy of the sections of a recipe that comes with tfspk.
RecipeReader = Callable[[str], dict[str, Any]]


class Translation:
    """Reads another project's keys and writes tfspk's. New keys are dotted, as for `--set`."""

    def __init__(
        self, old: Mapping[str, Any], project: str, where: str, read_recipe: RecipeReader
    ) -> None:
        self.old, self.project, self.where = old, project, where
        self._read_recipe = read_recipe
        self._new: dict[str, Any] = {}
        self._sources: dict[str, str] = {}
        self._used: set[str] = set()

    def refuse_unknown(self, known: Collection[str]) -> None:
        for key in self.old:
            if key not in known:
                advice = did_you_mean(str(key), sorted(known))
                # A whole project's keys are too many to list.
                advice = advice if advice.endswith("?") else "Remove it."
                raise ParamError(str(key), f"is not a key of {self.project}.", advice)

    def start_from(self, recipe: str, **types: str) -> None:
        """Begins with a recipe. Sections in `types` begin with that type's defaults instead."""
        self._new = self._read_recipe(recipe) | {name: {"type": types[name]} for name in types}

    def read(self, key: str, kind: Any, default: Any = None) -> Any:
        """An old key's value, checked against the annotation `kind`."""
        self._used.add(key)
        return parse(kind, self.old[key], key) if key in self.old else default

    def choose(self, key: str, choices: Mapping[str, Choice], default: str) -> Choice:
        """What an old key's value stands for."""
        name = self.read(key, str, default)
        advice = did_you_mean(name, choices) if choices else "Remove the key."
        require(name in choices, key, f"is '{name}', which is not available here.", advice)
        return choices[name]

    def put(self, new_key: str, value: Any, source: str | None = None) -> None:
        """Sets a new key. An error about it will name the old key `source`."""
        section, _, key = new_key.partition(".")
        if key:
            self._new.setdefault(section, {})[key] = value
        else:
            self._new[section] = value
        if source is not None:
            self._sources[new_key] = source

    def put_all(self, section: str, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            self.put(f"{section}.{key}", value)

    def copy(self, new_keys: Mapping[str, str]) -> None:
        """Copies each old key that the file has to its new key."""
        for key, new_key in new_keys.items():
            self._sources.setdefault(new_key, key)
            if key in self.old:
                self._used.add(key)
                self.put(new_key, self.old[key], key)

    def copy_or_default(self, targets: Mapping[str, tuple[str, Any]]) -> None:
        """Like `copy`, but each old key maps to a pair: its new key and its default."""
        for key, (new_key, default) in targets.items():
            self.put(new_key, default)
            self.copy({key: new_key})

    def finish(self, flags: Mapping[str, str]) -> dict[str, Any]:
        """The new sections, checked. Logs the unread old keys, and any flag that replaces one."""
        try:
            parse(Params, self._new)
        except ParamError as error:
            raise UserError(self._in_old_terms(error), error.remedy, code=error.code) from None
        unused = [key for key in self.old if key not in self._used]
        listed = ", ".join(f"{key} (use {flags[key]})" if key in flags else key for key in unused)
        note = f" These keys have no effect here: {listed}." if unused else ""
        log.info("%s is in the format of %s.%s", self.where, self.project, note)
        return self._new

    def _in_old_terms(self, error: ParamError) -> str:
        """The error's cause, with the file's own keys in place of tfspk's."""
        new_key = error.key.partition("[")[0]
        source = self._sources.get(new_key)
        if source is None:
            return error.cause
        problem = re.sub(r"\w+\.\w+", lambda key: self._sources.get(key[0], key[0]), error.problem)
        section, _, key = new_key.partition(".")
        written = self._new.get(section, {}).get(key) if key else self._new.get(section)
        if source not in self.old or self.old[source] == written:
            return f"{source}{error.key.removeprefix(new_key)} {problem}"
        return f"{source} is {json.dumps(self.old[source])}, so {error.key} {problem}"
