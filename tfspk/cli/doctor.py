"""Check this machine: versions, devices and codecs, and a few training steps on each device.

Run it on a new machine, and paste its output into a bug report. The status is 1 if a check fails.

examples:
  tfspk-doctor
  tfspk-doctor --json > report.json
"""

import json
from argparse import ArgumentParser, Namespace

from tfspk.analysis.doctor import doctor
from tfspk.cli.command import add_json_flag, command


def add_flags(parser: ArgumentParser) -> None:
    add_json_flag(parser)


def run(flags: Namespace) -> int:
    found = doctor()
    print(json.dumps(found.summary()) if flags.json else found.describe())
    return int(not found.passed)


main = command("doctor", __doc__, add_flags, run)
