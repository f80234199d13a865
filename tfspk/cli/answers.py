"""Printing an answer for each of several clips."""

import json
import logging
import shlex
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from tfspk.api import Model
from tfspk.artifacts.card import Card
from tfspk.audio.waveform import Clip
from tfspk.base.errors import UserError
from tfspk.base.terminal import on_one_line
from tfspk.corpus.folder import is_audio_file
from tfspk.embedding.inputs import open_inputs

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

REJECTED = 1  # The exit status, so that `tfspk-verify a b && unlock` is safe.


def clips_in(card: Card, flags: Namespace) -> list[tuple[str, Clip]]:
    """The name of each clip that `flags.files` holds, with the clip."""
    clips: list[tuple[str, Clip]] = []
    for source in flags.files:
        if is_audio_file(Path(source)):
            clips.append((source, source))
        else:
            corpus = open_inputs(source, card, flags.allow_commands)
            card.require_fit(corpus)
            clips += [(name, corpus.waveform(row)) for row, name in enumerate(corpus.ids)]
    return clips


def answer_each(
    clips: list[tuple[str, Clip]],
    answer: Callable[[Clip], Answer],
    describe: Callable[[Answer], str],
    as_json: bool,
) -> list[Answer]:
    """Prints a line for each clip. An unusable one stops no other, and is an error at the end."""
    answers, results, failed = [], [], 0
    for name, clip in clips:
        try:
            found: Any = answer(clip)
        except UserError as error:
            if len(clips) == 1:
                raise
            log.warning("%s", error)
            results.append({"clip": name, "error": str(error), "code": error.code})
            failed += 1
            continue
        answers.append(found)
        if as_json:
            results.append({"clip": name, **asdict(found)})
        else:
            print(f"{on_one_line(name)}\t{describe(found)}", flush=True)
    if as_json:
        print(json.dumps({"results": results}))
    if failed:
        raise UserError(f"{failed:,} of {len(clips):,} clips could not be used.", "See above.")
    return answers


def advise_if_uncalibrated(model: Model, flags: Namespace) -> None:
    if model.calibration is None and flags.threshold is None:
        chosen = {"--checkpoint": flags.checkpoint, "--node": flags.node}
        others = [word for flag, value in chosen.items() if value for word in (flag, value)]
        log.info(
            "The model is not calibrated, so there is no likelihood ratio and no decision. "
            "Give it a folder of recordings of people whom it was not trained on as DATA, or give "
            "--public in its place to download some:\n  %s",
            shlex.join(["tfspk-calibrate", flags.model, "DATA", *others]),
        )
