"""The manual keeps up with the parameters."""

import re
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from tfspk.config import Params, to_dict
from tfspk.config.documents import parse_yaml

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = pytest.mark.skipif(not DOCS.is_dir(), reason="docs/ is absent")


def keys_of(kind, prefix=""):
    """Each dotted key with its default, once for every type of part that has it."""
    hints = get_type_hints(kind)
    for field in fields(kind):
        hint = hints[field.name]
        yield prefix + field.name, field.default
        for section in filter(is_dataclass, get_args(hint) or [hint]):
            yield from keys_of(section, f"{prefix}{field.name}.")


def test_every_key_is_named_in_some_page():
    text = "\n".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    named = set(re.findall(r"`([\w.]+)[`=:]", text))
    missing = {key for key, _ in keys_of(Params) if not {key, key.split(".")[-1]} & named}
    assert sorted(missing) == []


@pytest.mark.parametrize("page", ["parameters.md", "frontends.md", "augmentation.md"])
def test_the_tables_give_true_defaults(page):
    text = (DOCS / page).read_text("utf-8")
    tables = "".join(re.findall(r"\| Key \| Default \|.*\n.*\n((?:\|.*\n)+)", text))
    rows = [[cell.replace("`", "") for cell in row.split("|")[1:3]] for row in tables.splitlines()]
    true = [
        (key, "required" if value is MISSING else to_dict(value)) for key, value in keys_of(Params)
    ]
    stated = [
        pair
        for keys, values in rows
        for pair in zip(parse_yaml(f"[{keys}]"), parse_yaml(f"[{values}]"), strict=True)
    ]
    assert stated
    assert [pair for pair in stated if pair not in true and not pair[0].endswith(".type")] == []
