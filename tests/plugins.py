"""Lets a test register parts, and forget them again."""

import sys

import pytest

from tfspk.config.params import PARTS


def forget_plugins():
    for base in PARTS.values():
        for name in [name for name, options in base.variants.items() if options.plugin]:
            del base.variants[name]
    for name in [name for name in sys.modules if name.startswith("tfspk_plugin:")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def registry_restored():
    yield
    forget_plugins()
