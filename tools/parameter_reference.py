"""Writes docs/parameters.md from the settings: their defaults, docstrings and comments."""

import inspect
import json
import re
from collections.abc import Iterator
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from tfspk.config import Params, to_dict
from tfspk.config.schema import forms_of, keys_of

PAGE = Path(__file__).parents[1] / "docs" / "parameters.md"
_INTRODUCTION = """# Parameters

Every key of a [recipe](training.md#parameter-files), with its default. Where a key has choices, the
first is the default, and so is a section's first `type`. `python tools/parameter_reference.py`
writes this page from the settings in `tfspk/config/`.
"""


def page() -> str:
    return "\n\n".join([_INTRODUCTION.rstrip(), *_section(Params, "")]) + "\n"


def _section(kind: Any, name: str) -> Iterator[str]:
    if name:
        yield f"## `{name}`"
    yield from _paragraphs(kind, described=bool(name))
    forms = [form for form in forms_of(kind) if form is not kind]
    forms = [form for form in forms if getattr(form, "plugin", None) is None]
    told = {kind}
    for form in forms:
        for family in reversed(form.__mro__[: form.__mro__.index(kind)]):
            if family not in told:
                told.add(family)
                members = [each for each in forms if issubclass(each, family)]
                yield from _family(family, [each.type for each in members])
    for key, hint in keys_of(kind).items():
        if forms_of(hint):
            yield from _section((*get_args(hint), hint)[0], f"{name}.{key}".lstrip("."))


def _family(family: Any, types: list[str]) -> Iterator[str]:
    """One type, or what several of them share."""
    names = [f"`{each}`" for each in types]
    if "type" in vars(family):
        heirs = f" Its keys also hold for {', '.join(names[1:])}." if names[1:] else ""
        title = f"**`{family.type}`**. {_doc(family)}{heirs}"
    else:
        title = f"For {', '.join(names)}. {_doc(family)}"
    yield title.rstrip()
    yield from _paragraphs(family, described=False)


def _paragraphs(kind: Any, described: bool) -> Iterator[str]:
    """A line for each key that has a comment, and one for all that need none."""
    if described and _doc(kind):
        yield _doc(kind)
    comments, own = _comments(kind), vars(kind).get("__annotations__", {})
    keys = [each for each in fields(kind) if each.name in own and each.default_factory is MISSING]
    keys += [each for each in fields(kind) if each.name in comments and each not in keys]
    lines = [
        f"- {_key(kind, each)}: {comments[each.name]}" for each in keys if each.name in comments
    ]
    if plain := [_key(kind, each) for each in keys if each.name not in comments]:
        lines.insert(0, f"- {', '.join(plain)}")
    if lines:
        yield "\n".join(lines)


def _key(kind: Any, field: Field[Any]) -> str:
    hint = keys_of(kind)[field.name]
    if get_origin(hint) is Literal:
        choices = dict.fromkeys([field.default, *get_args(hint)])
        return f"`{field.name}={'|'.join(map(str, choices))}`"
    if field.default is MISSING:
        return f"`{field.name}`"
    default = json.dumps(to_dict(field.default), separators=(",", ":"))
    return f"`{field.name}={re.sub(r'[.]0(?![0-9])', '', default)}`"


def _doc(kind: Any) -> str:
    written = vars(kind).get("__doc__") or ""
    return "" if written.startswith(f"{kind.__name__}(") else " ".join(written.split())


def _comments(kind: Any) -> dict[str, str]:
    pattern = r"^((?:    # .*\n)*)    (\w+): (?!ClassVar).*?(?:  # (.*))?$"
    found = re.findall(pattern, inspect.getsource(kind), re.MULTILINE)
    texts = {
        key: beside or " ".join(above.replace("#", "").split()) for above, key, beside in found
    }
    return {key: text for key, text in texts.items() if text}


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
