"""`tfspk.score`: reads the files that its arguments name, and writes the scores and the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict

from typing_extensions import Unpack

from tfspk.base.arguments import File, check_keywords, name_of, opened
from tfspk.base.files import all_or_none, check_outputs
from tfspk.base.system import require_full_install
from tfspk.scoring.backend import Backend, mean_of, read_mean, read_plda, read_transform
from tfspk.scoring.clip_facts import (
    ClipFacts,
    read_enrolment,
    read_groups,
    read_seconds,
    read_speakers,
)
from tfspk.scoring.embeddings import Embeddings, read_embeddings
from tfspk.scoring.errors import invalid_argument
from tfspk.scoring.evaluation import Evaluation, ScoringOptions, evaluate
from tfspk.scoring.metrics import Costs
from tfspk.scoring.score_files import write_scores
from tfspk.scoring.speakers import EnrolBy, Enrolment, check_enrol_by
from tfspk.scoring.trials import Trials, read_trials
from tfspk.verification.calibration.calibration import Calibration

_FEWEST_RESAMPLES = 40  # Fewer have no 2.5th percentile.


class BackendArguments(TypedDict, total=False):
    """The arguments of `score` that say how embeddings become scores."""

    backend: Literal["cosine", "plda"] | Backend | None
    mean: File | Embeddings | None
    transform: File | None
    plda: File | None
    cohort: File | Embeddings | None
    cohort_top: int | None
    enrol: File | Enrolment | None
    enrol_by: EnrolBy | None
    speakers: File | Mapping[str, str] | None
    durations: File | Mapping[str, float] | None


class ScoringArguments(BackendArguments, total=False):
    """All the optional arguments of `score`, which describes them."""

    calibration: File | Calibration | Literal[False] | None
    p_target: float | None
    c_miss: float | None
    c_fa: float | None
    bootstrap: int | None
    compare: File | Sequence[File] | None
    output: File | None
    report: File | None
    metadata: File | Mapping[str, str] | None
    by: str | None


def score(
    embeddings: File | Embeddings, trials: File | Trials, **arguments: Unpack[ScoringArguments]
) -> Evaluation:
    """Scores a trial list and, if it is labelled, measures the errors, as `tfspk-score` does.

    Args:
        embeddings: An .npz, .ark or .scp file, or what `tfspk.extract` returned.
        trials: Lines of '1 enrol test', 'enrol test target' or 'enrol test'.
        backend: "cosine", "plda" (the default with `plda`), or `train_backend(...).backend`.
        mean: What to subtract first: a Kaldi vector, or the mean of some embeddings.
        transform: A Kaldi matrix to apply next, such as an LDA.
        plda: A PLDA model, to take the place of the cosine.
        cohort, cohort_top: Other speakers' embeddings for adaptive S-norm, and how many of the
            closest count (300).
        enrol: Each speaker's clips. Trials then name a speaker first.
        enrol_by: Whether to average their "embeddings" (the default) or their "scores".
        speakers, durations: Each clip's speaker and seconds.
        calibration: A calibration or its file, which turns scores into log-likelihood ratios.
        p_target, c_miss, c_fa: The target prior (0.01) and the two costs (1) in the DCF.
        bootstrap: Resamples for the intervals, or 0 for none. By default, 100 to 1,000.
        compare: Other systems' score files, to measure on the same trials.
        output: Where to write lines of 'enrol test score'. A .csv gets a table.
        report: Where to write an HTML page of curves, breakdowns and the worst trials.
        metadata, by: A table keyed by clip or speaker, and its column that the report splits by.
    """
    check_keywords("score", arguments, ScoringArguments)
    check_outputs({"embeddings": embeddings, "trials": trials, **arguments}, "output", "report")
    options, listed = read_options(arguments), opened(trials, read_trials)
    check_labels(arguments, listed)
    where = name_of(embeddings, "The embedding table")
    evaluation = evaluate(opened(embeddings, read_embeddings), listed, options, where)
    names = Path(name_of(embeddings, "Embeddings")).name, Path(name_of(trials, "trials")).name
    write_results(evaluation, arguments, " on ".join(names))
    return evaluation


def check_labels(arguments: ScoringArguments, trials: Trials) -> None:
    if trials.is_target is None and (arguments.get("report") or arguments.get("compare")):
        raise invalid_argument("`report` and `compare` need labelled trials, like '1 enrol test'.")


def read_options(arguments: Mapping[str, Any]) -> ScoringOptions:
    """Checks the `ScoringArguments` that are given, and reads the files that they name."""
    given = {name: value for name, value in arguments.items() if value is not None}
    if "by" in given and "metadata" not in given:
        raise invalid_argument("`by` names a column of `metadata`.", "Give that too.")
    if "metadata" in given and "report" not in given:
        raise invalid_argument("`metadata` is shown in the report.", "Give `report` too.")
    if "enrol_by" in given and "enrol" not in given:
        cause = "`enrol_by` is for speakers with several clips."
        raise invalid_argument(cause, "List them in `enrol`.")
    resamples, enrol_by = given.get("bootstrap"), given.get("enrol_by", "embeddings")
    if resamples and resamples < _FEWEST_RESAMPLES:
        remedy = f"Give at least {_FEWEST_RESAMPLES}, or 0 for none."
        raise invalid_argument(f"`bootstrap` is {resamples}.", remedy)
    if "report" in given:
        require_full_install("A report", "matplotlib", "scipy")
    check_enrol_by(enrol_by)
    compare, column = given.get("compare", ()), given.get("by")
    compare = [compare] if isinstance(compare, str | PathLike) else compare
    return ScoringOptions(
        backend=_read_backend(given),
        calibration=opened(given.get("calibration") or None, Calibration.read),
        enrolment=opened(given.get("enrol"), read_enrolment),
        facts=ClipFacts(
            speakers=opened(given.get("speakers"), read_speakers),
            seconds=opened(given.get("durations"), read_seconds),
            groups=opened(given.get("metadata"), lambda path: read_groups(path, column)),
            group_title=column or Path(name_of(given.get("metadata"), "group")).name,
        ),
        costs=Costs(**{name: given[name] for name in given.keys() & Costs.__annotations__}),
        resamples=resamples,
        compare=tuple(Path(path).expanduser() for path in compare),
        enrol_by=enrol_by,
    )


def write_results(
    evaluation: Evaluation,
    arguments: ScoringArguments,
    title: str,
    audio: Callable[[str], bytes | None] | None = None,
) -> None:
    """Writes the scores and the report, if asked to. `audio` gives the report a clip as mp3."""
    with all_or_none():
        if report := arguments.get("report"):
            from tfspk.scoring.report import write_report  # Only a report needs matplotlib.

            write_report(Path(report).expanduser(), evaluation, title, audio)
        if output := arguments.get("output"):
            write_scores(Path(output).expanduser(), evaluation.trials, evaluation.scores)


def _read_backend(given: Mapping[str, Any]) -> Backend:
    kind = given.get("backend")
    if not isinstance(kind, Backend) and kind not in (None, "cosine", "plda"):
        raise invalid_argument(f"`backend` is '{kind}'.", "Give 'cosine' or 'plda'.")
    if kind == "plda" and "plda" not in given:
        raise invalid_argument("`backend=plda` needs `plda`.", "'tfspk-backend train' makes one.")
    if kind == "cosine" and "plda" in given:
        raise invalid_argument("`backend=cosine` uses no `plda`.", "Leave out one of them.")
    mean, cohort = given.get("mean"), opened(given.get("cohort"), read_embeddings)
    parts: dict[str, Any] = {
        "mean": mean_of(mean.vectors) if isinstance(mean, Embeddings) else opened(mean, read_mean),
        "transform": opened(given.get("transform"), read_transform),
        "plda": opened(given.get("plda"), read_plda),
        "cohort": None if cohort is None else cohort.vectors,
        "cohort_top": given.get("cohort_top"),
    }
    base = kind if isinstance(kind, Backend) else Backend()
    return replace(base, **{name: part for name, part in parts.items() if part is not None})
