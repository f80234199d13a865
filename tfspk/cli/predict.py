"""Print a classifier's or a tagger's labels for each recording, or its anomaly score.

examples:
  tfspk-predict runs/senot dog.wav rain.wav
  tfspk-predict runs/c2ae recordings/ --id id_02 --json
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from itertools import islice

from tfspk.audio.waveform import Clip
from tfspk.cli.answers import answer_each, clips_in
from tfspk.cli.command import add_json_flag, command
from tfspk.cli.flags import add_files, add_model, add_top_flag, open_model
from tfspk.embedding.prediction import Prediction, extra_inputs


def add_flags(parser: ArgumentParser) -> None:
    add_model(parser, embeds=False)
    add_files(parser)
    parser.add_argument("--id", help="for an anomaly detector, the id that the clips claim to have")
    add_top_flag(parser, "labels")
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    model = open_model(flags)
    extra_inputs(model.card, flags.id)  # This refuses a wrong --id before any clip is read.
    clips = clips_in(model.card, flags)

    def answer(clip: Clip) -> Prediction:
        found = model.predict(clip, id=flags.id)
        shown = islice(found.probabilities.items(), max(flags.top, len(found.labels)))
        return replace(found, probabilities=dict(shown))

    answer_each(clips, answer, _describe, flags.json)


def _describe(found: Prediction) -> str:
    if found.anomaly_score is not None:
        return f"{found.anomaly_score:.6g}"
    figures = ", ".join(f"{name} {share:.1%}" for name, share in found.probabilities.items())
    return f"{', '.join(found.labels) or '-'}\t{figures}"


main = command("predict", __doc__, add_flags, run)
