"""Check this machine: versions, devices and codecs, and a few training steps on each device.

Run it on a new machine, and paste its output into a bug report. The status is 1 if a check fails.

examples:
  tfspk-doctor
  tfspk-doctor --json > report.json
"""

import json
from argparse import Namespace

from tfspk.analysis.doctor import doctor
from tfspk.cli.command import add_json_flag, command


def run(flags: Namespace) -> int:
    diagnosis = doctor()
    print(json.dumps(diagnosis.summary()) if flags.json else diagnosis.describe())
    return 0 if diagnosis.passed else 1


main = command("doctor", __doc__, add_json_flag, run)
