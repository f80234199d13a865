"""Runs a command in this process, as a user would type it."""

import json

from tfspk.__main__ import main


def run(capsys, *words, status=0):
    """What it printed: `.out` and `.err`."""
    capsys.readouterr()
    found = main(list(map(str, words)))
    printed = capsys.readouterr()
    assert found == status, printed.err
    return printed


def result(capsys, *words, status=0):
    return json.loads(run(capsys, *words, "--json", status=status).out)


def refusal(capsys, *words):
    return run(capsys, *words, status=2).err
