"""Name the enrolled speaker of each recording, or "unknown" if none reaches the threshold.

example:
  tfspk-identify models/lstm call-1.wav call-2.wav --gallery people.db
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from tfspk.artifacts.stored import StoredModel
from tfspk.cli import using
from tfspk.cli.command import add_json_flag, command

if TYPE_CHECKING:
    from tfspk.runtime.verdicts import Identification


def add_flags(parser: ArgumentParser) -> None:
    using.add_model(parser)
    using.add_files(parser)
    parser.add_argument(
        "--gallery", type=Path, required=True, metavar="FILE", help="made by tfspk-enroll"
    )
    using.add_top_flag(parser, "speakers")
    using.add_threshold_flag(parser)
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    from tfspk.runtime.gallery import Gallery
    from tfspk.runtime.gallery_file import GalleryFile
    from tfspk.runtime.verdicts import check_threshold

    stored = StoredModel.open(flags.model, flags.checkpoint)
    GalleryFile(flags.gallery).require_somebody()
    clips = using.clips_in(stored, flags)
    verifier = using.open_verifier(stored, flags)
    gallery = Gallery(verifier, flags.gallery)
    check_threshold(flags.threshold, verifier.calibration is not None)
    using.advise_if_uncalibrated(verifier, flags)
    using.answer_each(
        clips,
        lambda clip: gallery.identify(clip, top=flags.top, threshold=flags.threshold),
        _describe,
        flags.json,
    )


def _describe(found: Identification) -> str:
    verdicts = found.candidates
    best = next(iter(verdicts.values()))
    answer = found.speaker or ("?" if best.accepted is None else "unknown")
    if best.log_likelihood_ratio is None:
        figures = [f"{name} {each.score:.3f}" for name, each in verdicts.items()]
        return f"{answer}\tscores: {', '.join(figures)}"
    figures = [f"{name} {each.log_likelihood_ratio:.2f}" for name, each in verdicts.items()]
    return f"{answer}\tlog ratios: {', '.join(figures)}"


main = command("identify", __doc__, add_flags, run)
