"""The front door: `tfspk COMMAND` and `python -m tfspk COMMAND` are the same as `tfspk-COMMAND`."""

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
        module = name.replace("-", "_") + "_" * iskeyword(name)
        return int(import_module(f"tfspk.cli.{module}").main(others))
    if name == "--version":
        print(f"tfspk {__version__}")
    elif name in ("-h", "--help", "help"):
        print("usage: tfspk COMMAND [--help]")
        for job, commands in JOBS.items():
            print(
                f"\n{job}:", *(f"  {x:<13} {purpose}" for x, purpose in commands.items()), sep="\n"
            )
        print("\nEach is also a program of its own, such as tfspk-verify.")
    else:
        print(
            f"tfspk: there is no command '{name}'. {did_you_mean(name, COMMANDS)}", file=sys.stderr
        )
        return UserError.status
    return 0


if __name__ == "__main__":
    sys.exit(main())
