"""The manual keeps up with the parameters."""

import re
from dataclasses import fields

import pytest

from tfspk.config import Params
from tfspk.config.schema import forms_of, keys_of
from tools.parameter_reference import PAGE, page

pytestmark = pytest.mark.skipif(not PAGE.exists(), reason="docs/ is absent")


def names_in(kind):
    for form in forms_of(kind):
        yield from [form.type] if hasattr(form, "variants") else []
        for field in fields(form):
            yield field.name
            yield from names_in(keys_of(form)[field.name])


def test_the_reference_is_what_the_settings_give():
    assert PAGE.read_text("utf-8") == page(), "Run tools/parameter_reference.py."


def test_it_names_every_key_and_type():
    assert set(names_in(Params)) - set(re.findall(r"[`.=](\w+)(?=[`=|])", page())) == set()


def test_it_gives_defaults_choices_and_meanings():
    assert "- `batch_size=32`: The number of segments in a step" in page()
    assert "`sampling=utterances|speakers|duration`" in page()
    assert "**`aam_softmax`**. The margin is added to the angle." in page()


def test_every_key_is_explained_in_a_sentence():
    items = re.findall(r"^- (.*(?:\n  .*)*)", page(), re.MULTILINE)
    assert len(items) > 250
    assert [item for item in items if not re.fullmatch(r"`[^`]+`: [A-Z].+\.", item, re.S)] == []
