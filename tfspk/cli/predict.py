"""Print a classifier's or a tagger's labels for each recording, or its anomaly score.

examples:
  tfspk-predict runs/senot dog.wav rain.wav
  tfspk-predict runs/c2ae recordings/ --id id_02 --json
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from tfspk.artifacts.stored import StoredModel
from tfspk.cli import using
from tfspk.cli.command import add_json_flag, command

if TYPE_CHECKING:
    from tfspk.corpus import Corpus
    from tfspk.runtime.prediction import Prediction


def add_flags(parser: ArgumentParser) -> None:
    using.add_model(parser, embeds=False)
    using.add_files(parser)
    parser.add_argument("--id", help="for an anomaly detector: what the clips should sound like")
    using.add_top_flag(parser, "labels")
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    from tfspk.runtime.prediction import extra_inputs, predict

    stored = StoredModel.open(flags.model, flags.checkpoint)
    extra_inputs(stored.card, flags.id)
    clips = using.clips_in(stored, flags)
    embedder = using.open_embedder(stored, flags)

    def answer(clip: Corpus) -> Prediction:
        found = predict(embedder, clip, flags.id)
        shown = islice(found.probabilities.items(), max(flags.top, len(found.labels)))
        return replace(found, probabilities=dict(shown))

    using.answer_each(clips, answer, _describe, flags.json)


def _describe(found: Prediction) -> str:
    if found.anomaly_score is not None:
        return f"{found.anomaly_score:.6g}"
    figures = ", ".join(f"{name} {share:.1%}" for name, share in found.probabilities.items())
    return f"{', '.join(found.labels) or '-'}\t{figures}"


main = command("predict", __doc__, add_flags, run)
