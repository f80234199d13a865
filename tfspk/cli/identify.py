"""Name the enrolled speaker of each recording, or "unknown" if none reaches the threshold.

The status is 0 only if each one is named, and otherwise 1. With --json it is 0 for any answers.

example:
  tfspk-identify campplus-zh-en call-1.wav call-2.wav --gallery people.db
"""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.cli.answers import REJECTED, advise_if_uncalibrated, answer_each, clips_in
from tfspk.cli.command import add_json_flag, command
from tfspk.cli.flags import add_decision_flags, add_files, add_model, add_top_flag, open_model
from tfspk.scoring.speakers import ENROL_BY
from tfspk.verification.gallery_file import GalleryFile
from tfspk.verification.matching import Identification
from tfspk.verification.verdict import Rule

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    add_model(parser)
    add_files(parser)
    parser.add_argument(
        "--gallery", type=Path, required=True, metavar="FILE", help="made by tfspk-enroll"
    )
    parser.add_argument(
        "--enrol-by",
        choices=ENROL_BY,
        default="scores",
        help="what is averaged over a speaker's clips (default: scores, for which thresholds hold)",
    )
    add_top_flag(parser, "speakers")
    add_decision_flags(parser)
    add_json_flag(parser)


def run(flags: Namespace) -> int:
    model = open_model(flags)
    GalleryFile(flags.gallery).require_somebody()
    clips = clips_in(model.card, flags)
    gallery = model.gallery(flags.gallery, enrol_by=flags.enrol_by)
    Rule.choose(model.calibration, flags.threshold, flags.far)
    advise_if_uncalibrated(model, flags)
    options = {name: getattr(flags, name) for name in ("top", "threshold", "far", "channel")}
    answers = answer_each(
        clips,
        lambda clip: gallery.identify(clip, **options),
        _describe,
        flags.json,
    )
    if any(answer.code == "several_voices" for answer in answers):
        log.info("To name everybody in a conversation, give tfspk-diarize the same --gallery.")
    return 0 if flags.json or all(answer.speaker for answer in answers) else REJECTED


def _describe(found: Identification) -> str:
    verdicts = found.candidates
    best = next(iter(verdicts.values()))
    answer = found.speaker or ("?" if best.accepted is None else "unknown")
    if found.reason:
        return f"{answer}\t{found.reason} {found.remedy}".replace("`channel`", "--channel")
    if best.log_likelihood_ratio is None:
        figures = [f"{name} {verdict.score:.3f}" for name, verdict in verdicts.items()]
        return f"{answer}\tscores: {', '.join(figures)}"
    figures = [f"{name} {verdict.log_likelihood_ratio:.2f}" for name, verdict in verdicts.items()]
    return f"{answer}\tlog ratios: {', '.join(figures)}"


main = command("identify", __doc__, add_flags, run)
