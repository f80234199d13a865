"""Decide whether two recordings are of one speaker.

The status is 0 only if they are accepted, and otherwise 1. With --json it is 0 for any answer.

examples:
  tfspk-verify campplus a.wav b.wav
  tfspk-verify models/lstm enrolment.wav call.m4a
"""

import json
import math
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from tfspk.cli.answers import REJECTED, advise_if_uncalibrated
from tfspk.cli.command import add_json_flag, command
from tfspk.cli.flags import add_model, add_threshold_flag, open_model

_LARGEST_ODDS = 1e6  # No set of trials vouches for more.


def add_flags(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("first", metavar="A", help="an audio file")
    parser.add_argument("second", metavar="B", help="another")
    add_threshold_flag(parser)
    add_json_flag(parser)


def run(flags: Namespace) -> int:
    model = open_model(flags)
    first, second = model.voiceprint(flags.first), model.voiceprint(flags.second)
    verdict = model.verify(first, second, threshold=flags.threshold)
    lines = {"Score": f"{verdict.score:.3f}, from {first.seconds:.1f} s and {second.seconds:.1f} s"}
    if (ratio := verdict.log_likelihood_ratio) is not None:
        lines["Likelihood ratio"] = f"{_as_odds(ratio)} (log {ratio:.2f})"
    if verdict.accepted is not None:
        basis = f"threshold {verdict.threshold:.3g}"
        if model.calibration is not None and flags.threshold is None:
            basis += f", for {100 * model.calibration.false_accept_rate:g}% false accepts"
        lines["Decision"] = f"{'accept: same speaker' if verdict.accepted else 'reject'} ({basis})"
    if verdict.reason:
        lines["Decision"] = f"reject: cannot be judged. {verdict.reason}"
        del lines["Likelihood ratio"]
    if flags.json:
        amounts = {
            name: [getattr(x, name) for x in (first, second)] for name in ("seconds", "speech")
        }
        print(json.dumps(asdict(verdict) | amounts))
    else:
        print("\n".join(f"{title:<17} {text}" for title, text in lines.items()), flush=True)
    advise_if_uncalibrated(model, flags)
    return 0 if flags.json or verdict.accepted else REJECTED


def _as_odds(ratio: float) -> str:
    if abs(ratio) > math.log(_LARGEST_ODDS):
        odds = f"over {_LARGEST_ODDS:,.0f}"
    else:
        odds = f"{math.exp(abs(ratio)):,.{int(abs(ratio) < math.log(10))}f}"
    return f"{odds} to 1 for {'one speaker' if ratio >= 0 else 'two speakers'}"


main = command("verify", __doc__, add_flags, run)
