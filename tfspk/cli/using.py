"""What the commands that run a trained model on data share."""

from __future__ import annotations

import json
import logging
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError
from tfspk.cli.command import add_allow_commands_flag, add_checkpoint_flag, add_node_flag
from tfspk.framework import start_tensorflow
from tfspk.runtime.settings import Settings

if TYPE_CHECKING:
    from tfspk.corpus import Corpus
    from tfspk.runtime.embedder import Embedder
    from tfspk.runtime.verifier import Verifier

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")


def add_model(parser: ArgumentParser, optional: bool = False, embeds: bool = True) -> None:
    """MODEL, and the flags that `open_embedder` reads."""
    parser.add_argument(
        "model", metavar="MODEL", nargs="?" if optional else None, help="a run folder or an export"
    )
    add_checkpoint_flag(parser)
    parser.add_argument(
        "--chunk-size",
        type=int,
        metavar="FRAMES",
        help=f"run a longer clip in half-overlapping chunks (default: {Settings.chunk_size})",
    )
    if not embeds:
        return
    add_node_flag(parser)
    parser.add_argument(
        "--min-chunk-size",
        type=int,
        metavar="FRAMES",
        help=f"a shorter clip gets no embedding (default: {Settings.min_chunk_size})",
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


def open_embedder(stored: StoredModel, flags: Namespace) -> Embedder:
    given = {each.name: getattr(flags, each.name, None) for each in fields(Settings)}
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    settings = Settings(**chosen)
    start_tensorflow()

    from tfspk.exporting.networks import embedder_for

    embedder = replace(embedder_for(stored, getattr(flags, "node", None)), settings=settings)
    if "vad" in flags and flags.vad is None and embedder.vad:
        log.info("Cutting out pauses, as when the model was calibrated. --no-vad keeps them.")
    return embedder


def open_verifier(stored: StoredModel, flags: Namespace) -> Verifier:
    from tfspk.runtime.verifier import Verifier

    return Verifier(stored, open_embedder(stored, flags))


def advise_if_uncalibrated(verifier: Verifier, flags: Namespace) -> None:
    from tfspk.evaluation.calibrating import calibrate_command

    if verifier.calibration is None and flags.threshold is None:
        log.info(
            "The model is not calibrated, so there is no likelihood ratio and no decision. "
            "With DATA a folder of <speaker>/<clips> that it was not trained on, run:\n  %s",
            calibrate_command(verifier.stored, flags.node),
        )


def clips_in(stored: StoredModel, flags: Namespace) -> list[tuple[str, Corpus | UserError]]:
    """Each clip's name with the clip, or with the reason that its file cannot be opened."""
    import numpy as np

    from tfspk.corpus.folder import is_audio_file
    from tfspk.runtime.clips import as_corpus
    from tfspk.runtime.inputs import open_inputs

    clips: list[tuple[str, Corpus | UserError]] = []
    for source in flags.files:
        if is_audio_file(Path(source)):
            try:
                clips.append((source, as_corpus(source, None, stored.card)))
            except UserError as error:
                clips.append((source, error))
        else:
            corpus = open_inputs(source, stored.card, flags.allow_commands)
            stored.card.require_fit(corpus)
            clips += [(name, corpus.select(np.array([row]))) for row, name in enumerate(corpus.ids)]
    if len(clips) == 1 and isinstance(clips[0][1], UserError):
        raise clips[0][1]
    return clips


def answer_each(
    clips: list[tuple[str, Corpus | UserError]],
    answer: Callable[[Corpus], Answer],
    describe: Callable[[Answer], str],
    as_json: bool,
) -> None:
    """Prints a line for each clip. An unusable one stops no other, and is an error at the end."""
    results, failed = [], 0
    for name, clip in clips:
        try:
            if isinstance(clip, UserError):
                raise clip
            found: Any = answer(clip)
        except UserError as error:
            if len(clips) == 1:
                raise
            log.warning("%s", error)
            results.append({"clip": name, "error": str(error)})
            failed += 1
            continue
        if as_json:
            results.append({"clip": name, **asdict(found)})
        else:
            print(f"{on_one_line(name)}\t{describe(found)}", flush=True)
    if as_json:
        print(json.dumps({"results": results}))
    if failed:
        raise UserError(f"{failed:,} of {len(clips):,} clips could not be used; see above.")


def on_one_line(name: str) -> str:
    """A file's name may hold a tab, a line break or a terminal's escape."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name)
