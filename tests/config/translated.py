"""What the tests of other projects' parameter files share."""

from unittest import TestCase

from tfspk.config import load_params, to_dict
from tfspk.config.schema import flatten


def holds(found, expected):
    """`expected` gives some keys of some sections."""
    found, expected = flatten(to_dict(found)), flatten(expected)
    assert {key: found[key] for key in expected} == expected


def logged(source, **options):
    """The messages that loading gives."""
    with TestCase().assertLogs("tfspk") as logs:
        load_params(source, **options)
    return [record.getMessage() for record in logs.records]
