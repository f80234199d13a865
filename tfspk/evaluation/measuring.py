"""`tfspk.evaluate`: the measurement that suits a model's task."""

import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from typing_extensions import Unpack

from tfspk.audio.playable import as_mp3
from tfspk.audio.waveform import Audio
from tfspk.base.arguments import File, check_keywords, name_of, opened
from tfspk.base.errors import UnusableAudio, UserError
from tfspk.base.files import check_outputs
from tfspk.base.spreadsheets import write_csv
from tfspk.config import tasks
from tfspk.corpus import Corpus
from tfspk.embedding.inputs import CorpusSource, open_inputs
from tfspk.evaluation import labels
from tfspk.evaluation.labels import AnomalyFigures, ClassFigures, TagFigures
from tfspk.evaluation.score import ScoringArguments, write_results
from tfspk.evaluation.verification import measure_trials
from tfspk.scoring.evaluation import Evaluation
from tfspk.scoring.trials import Trials, read_trials
from tfspk.verification.model import LoadedModel

log = logging.getLogger(__name__)

_FOR_TRIALS = ("backend", "mean", "transform", "plda", "cohort", "enrol", "calibration", "report")
_PLAYED_SECONDS = 20


def evaluate(
    model: LoadedModel,
    data: CorpusSource,
    trials: File | Trials | None = None,
    *,
    sample_rate: int | None = None,
    allow_commands: bool = False,
    views: int | None = None,
    confusion: File | None = None,
    **arguments: Unpack[ScoringArguments],
) -> Evaluation | ClassFigures | TagFigures | AnomalyFigures:
    """Measures a model on a corpus, as `tfspk-evaluate` does.

    A speaker model, or any model given `trials`, gets an `Evaluation`. A classifier, a tagger and
    an anomaly detector get their own figures. All four have `summary()` and `describe()`.

    Args:
        data: A corpus, or (clip, speaker) pairs.
        trials: By default, pairs are drawn from the speakers.
        sample_rate: Of arrays among the pairs, in Hz, if it is not the model's.
        allow_commands: Whether to run the shell commands in a Kaldi table's piped entries.
        views: How many choices and orders of segments a segment network averages: 1, 2, 5 or 10.
        confusion: Where to draw a classifier's confusion matrix.
        arguments: Those of `tfspk.score`. `calibration=False` ignores the model's own. Where
            there are no trials, `output` is a CSV file with a row for each clip.
    """
    check_keywords("evaluate", arguments, ScoringArguments)
    files = {"model": model.stored.path, "data": data, "trials": trials, "confusion": confusion}
    check_outputs(files | arguments, "output", "report", "confusion")
    task = model.card.params.task
    verifies = task.open_set or trials is not None
    if (confusion or views) and (verifies or not isinstance(task, tasks.Classify)):
        raise UserError("`confusion` and `views` are for a classifier, measured without `trials`.")
    if not verifies and (given := [name for name in _FOR_TRIALS if arguments.get(name)]):
        raise UserError(f"`{given[0]}` applies to trials, so with this model it needs `trials`.")
    if not verifies and (unused := [x for x in arguments if arguments.get(x) and x != "output"]):
        log.warning("`%s` is not used: it applies to trials.", unused[0])
    if views is not None:
        model.card.params.encoder.choose_views(views)
        if views > 1:
            model.stored.require_weights(f"`views={views}`")
    if picture := Path(confusion).expanduser() if confusion else None:
        labels.check_picture(picture)
    listed = opened(trials, read_trials)
    corpus = open_inputs(data, model.card, allow_commands, sample_rate)

    if verifies:
        evaluation = measure_trials(model, corpus, listed, arguments)
        title = f"{model.stored.location} on {name_of(data, corpus.name)}"
        write_results(evaluation, arguments, title, sounds_of(corpus))
        return evaluation
    figures: ClassFigures | TagFigures | AnomalyFigures
    if isinstance(task, tasks.Tag):
        figures = labels.measure_tags(model, corpus)
    elif isinstance(task, tasks.Anomaly):
        figures = labels.measure_anomalies(model, corpus, task.max_fpr)
    else:
        figures = labels.measure_classes(model, corpus, picture)
    if output := arguments.get("output"):
        write_csv(Path(output).expanduser(), figures.table)
    return figures


def sounds_of(corpus: Corpus) -> Callable[[str], bytes | None]:
    """Gives the start of a clip as mp3, by its id, or None if there is nothing to play."""

    @cache
    def mp3_of(name: str) -> bytes | None:
        if (
            not isinstance(corpus.content, Audio)
            or not (rows := (corpus.ids == name).nonzero()[0]).size
        ):
            return None
        rate = corpus.content.sample_rate
        length = min(int(corpus.lengths[rows[0]]), _PLAYED_SECONDS * rate)
        try:
            return as_mp3(partial(corpus.read, rows[0]), length, rate)
        except UnusableAudio:
            return None

    return mp3_of
