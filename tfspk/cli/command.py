"""What the commands share: `main`, with its handling of errors, and some common flags."""

import os
import signal
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import NoReturn

from absl.flags import argparse_flags

from tfspk.base.errors import UserError
from tfspk.base.remote import url_of
from tfspk.base.system import leave, require_supported_system
from tfspk.base.terminal import PrintableStream, printable, reworded, show_logs
from tfspk.cli.process import claim_process
from tfspk.cli.wording import as_user_error, spelled_as_flags
from tfspk.config import registry
from tfspk.framework import start_tensorflow


class _Parser(argparse_flags.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        ArgumentParser.error(self, printable(message))  # It may quote any file's name.


def command(
    name: str,
    description: str | None,
    add_flags: Callable[[ArgumentParser], None],
    run: Callable[[Namespace], int | None],
) -> Callable[..., int]:
    """Makes a command's `main(argv=None)`, which returns the exit status."""

    def main(argv: Sequence[str] | None = None) -> int:
        parser = _Parser(
            prog=f"tfspk-{name}",
            description=description,
            formatter_class=RawDescriptionHelpFormatter,
            inherited_absl_flags=None,
            allow_abbrev=False,
        )
        add_flags(parser)
        parser.add_argument(
            "--plugin",
            action="append",
            default=[],
            metavar="FILE|MODULE",
            help="Python code that registers an encoder, pooling or objective (can be repeated)",
        )
        parser.add_argument(
            "--verbose", action="store_true", help="show TensorFlow's messages and tracebacks"
        )
        # This lets a flag precede an optional file. It cannot handle "--" or sub-commands.
        is_plain = parser._subparsers is None and "--" not in (sys.argv if argv is None else argv)
        flags = parser.parse_intermixed_args(argv) if is_plain else parser.parse_args(argv)
        show_logs(flags.verbose)
        claim_process(flags.verbose)
        registry.before_loading[:] = [start_tensorflow]
        spell = partial(spelled_as_flags, parser)
        with reworded(spell), redirect_stdout(PrintableStream(sys.stdout)):
            status = status_of(flags, spell)
        return leave(status) if argv is None else status

    def status_of(flags: Namespace, spell: Callable[[str], str]) -> int:
        try:
            require_supported_system()
            if any(map(_names_a_store, vars(flags).values())):
                start_tensorflow()  # Otherwise the first read would, with TensorFlow's messages.
            for source in flags.plugin:
                registry.load_plugin(source)
            return run(flags) or 0
        except BrokenPipeError:  # Piped into `head`: leave Python nothing to flush at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except (UserError, OSError, MemoryError, ModuleNotFoundError) as error:
            if flags.verbose:
                raise
            failure = as_user_error(error)  # As text, it is the cause and then the remedy.
            print(f"tfspk-{name}: {printable(spell(str(failure)))}", file=sys.stderr)
            return failure.status
        except KeyboardInterrupt as stop:
            print(f"tfspk-{name}: interrupted.", file=sys.stderr)
            return 128 + getattr(stop, "number", signal.SIGINT)  # As a shell reports a signal.

    return main


def _names_a_store(value: object) -> bool:
    """Whether a flag's value is, or lists, the URL of an object store."""
    items = value if isinstance(value, list) else [value]
    return any(url_of(item) for item in items if isinstance(item, str | os.PathLike))


def add_set_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        dest="overrides",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change one parameter, as in train.batch_size=64 (can be repeated)",
    )


def add_case_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--case", metavar="NAME", help="the case in voice-vector's hparams.yaml")


def add_allow_commands_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--allow-commands",
        action="store_true",
        help="run the shell commands in a Kaldi table's piped entries ('sox ... |')",
    )


def add_mixing_flags(parser: ArgumentParser) -> None:
    """Flags for a command that takes several corpora."""
    parser.add_argument(
        "--weights",
        type=float,
        nargs="+",
        metavar="WEIGHT",
        help="a weight for each corpus; data of weight 2 is drawn twice as often as data of 1",
    )
    parser.add_argument(
        "--same-names",
        choices=["merge", "separate"],
        help="whether a speaker name found in two corpora is one person or two",
    )


def add_checkpoint_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        metavar="WHICH",
        help="the run's checkpoint: best (default), last, a step, or average[:N] of the last N",
    )


def add_node_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--node", help="the layer to take as the embedding (default: the recipe's embedding.node)"
    )


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
