"""Help and mistakes in parameters answer without the seconds that importing TensorFlow takes."""

import json
import subprocess
import sys

from tfspk.cli import COMMANDS

SCRIPT = """
import contextlib, io, json, sys
from tfspk.__main__ import main

def outcome(argv):
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            status = main(argv)
        except SystemExit as stop:
            status = stop.code
    return status, output.getvalue(), sorted({"tensorflow", "keras"} & set(sys.modules))

print(json.dumps([outcome(argv) for argv in json.loads(sys.argv[1])]))
"""


def test_help_and_parameter_errors_never_import_tensorflow(tmp_path):
    cases = [
        (["train", "--params", "lstm", "--set", "train.batchsize=8"], 2, "'train.batch_size'"),
        (["train", "--params", "lstn"], 2, "Did you mean 'lstm'?"),
        (["train", "--params", "lstm", "--dry-run"], 0, '"learning_rate"'),
        (["--help"], 0, "usage: tfspk COMMAND"),
        *(([name, "--help"], 0, f"usage: tfspk-{name}") for name in COMMANDS),
    ]
    command = [sys.executable, "-c", SCRIPT, json.dumps([argv for argv, _, _ in cases])]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (argv, status, text), outcome in zip(cases, json.loads(done.stdout), strict=True):
        found_status, output, imported = outcome
        assert (found_status, imported) == (status, []), argv
        assert text in output
    assert not list(tmp_path.iterdir())
