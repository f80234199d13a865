"""Runs `tfspk COMMAND` and `python -m tfspk COMMAND`, which are the same as `tfspk-COMMAND`."""

import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword

from tfspk import __version__
from tfspk.base.errors import UserError, did_you_mean
from tfspk.base.system import leave
from tfspk.cli import COMMANDS, JOBS


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        return leave(main(sys.argv[1:]))
    name, *others = argv or ["--help"]
    if name == "help" and others:
        name, others = others[0], ["--help"]
    if name in COMMANDS:
        module = f"{name}_" if iskeyword(name) else name.replace("-", "_")
        return int(import_module(f"tfspk.cli.{module}").main(others))
    if name == "--version":
        print(f"tfspk {__version__}")
    elif name in ("-h", "--help", "help"):
        print("usage: tfspk COMMAND [--help]")
        for job, commands in JOBS.items():
            print(f"\n{job}:")
            for command, purpose in commands.items():
                print(f"  {command:<13} {purpose}")
        print("\nEach is also a program of its own, such as tfspk-verify.")
    else:
        advice = did_you_mean(name, COMMANDS)
        print(f"tfspk: there is no command '{name}'. {advice}", file=sys.stderr)
        return UserError.status
    return 0


if __name__ == "__main__":
    sys.exit(main())
