"""The flags of the commands that run a model."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import fields
from typing import Any

from tfspk.api import Model, open_stored
from tfspk.cli.command import add_allow_commands_flag, add_checkpoint_flag, add_node_flag
from tfspk.embedding.embedder import Chunking


def add_model(parser: ArgumentParser, optional: bool = False, embeds: bool = True) -> None:
    """MODEL, and the flags that `open_model` reads."""
    parser.add_argument(
        "model",
        metavar="MODEL",
        nargs="?" if optional else None,
        help="a run, an export, or a name from tfspk-models",
    )
    add_checkpoint_flag(parser)
    parser.add_argument(
        "--chunk-size",
        type=int,
        metavar="FRAMES",
        help=f"run a longer clip in half-overlapping chunks (default: {Chunking.chunk_size})",
    )
    if not embeds:
        return
    add_node_flag(parser)
    parser.add_argument(
        "--min-chunk-size",
        type=int,
        metavar="FRAMES",
        help=f"a shorter clip gets no embedding (default: {Chunking.min_chunk_size})",
    )
    parser.add_argument(
        "--vad",
        action=BooleanOptionalAction,
        help="cut out pauses before embedding (default: only if calibrated with --vad)",
    )


def add_model_and_data(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a folder of audio, a manifest, a prepared folder, or Kaldi's directory or rspecifier",
    )
    add_allow_commands_flag(parser)


def add_files(parser: ArgumentParser) -> None:
    """What `clips_in` reads."""
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="an audio file, or any corpus for all of its clips"
    )
    add_allow_commands_flag(parser)


def add_top_flag(parser: ArgumentParser, noun: str) -> None:
    def count(text: str) -> int:
        if int(text) < 1:
            raise ArgumentTypeError(f"{text} is too few. Give 1 or more.")
        return int(text)

    described = f"how many of the likeliest {noun} to show (default: 3)"
    parser.add_argument("--top", type=count, default=3, metavar="N", help=described)


def add_threshold_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="X",
        help="accept from this log-likelihood ratio, or from this score if the model is "
        "uncalibrated (default: the calibration's)",
    )


def open_model(flags: Namespace) -> Model:
    """Its network is loaded at first use, so bad data is refused at once."""
    given = {each.name: getattr(flags, each.name, None) for each in fields(Chunking)}
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    node = getattr(flags, "node", None)
    return Model(open_stored(flags.model, flags.checkpoint), Chunking(**chosen), node)
