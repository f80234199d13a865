"""`python -m tfspk COMMAND` is the same as `tfspk-COMMAND`."""

import sys
from importlib import import_module
from keyword import iskeyword

from tfspk.base.errors import did_you_mean
from tfspk.base.system import leave
from tfspk.cli import COMMANDS
from tfspk.cli.command import USER_ERROR


def main(argv: list[str]) -> int:
    name = argv[0] if argv else "--help"
    if name in COMMANDS:
        module = name.replace("-", "_") + "_" * iskeyword(name)
        return int(import_module(f"tfspk.cli.{module}").main(argv[1:]))
    if name in ("-h", "--help"):
        print("usage: python -m tfspk COMMAND [--help]\n")
        print("\n".join(f"  {each:<13} {purpose}" for each, purpose in COMMANDS.items()))
        return 0
    print(f"tfspk: there is no command '{name}'. {did_you_mean(name, COMMANDS)}", file=sys.stderr)
    return USER_ERROR


if __name__ == "__main__":
    sys.exit(leave(main(sys.argv[1:])))
