"""An evaluation as one HTML page, with no scripts and nothing to fetch."""

import base64
import html
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.files import write_text
from tfspk.scoring import breakdown, charts
from tfspk.scoring.evaluation import METRIC_TITLES, Evaluation
from tfspk.scoring.trials import Trials

_WORST_TRIALS = 15
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1b1b; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin: 2rem 0 0 }
p, figcaption { color: #555; margin: .4rem 0 }
.table { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #e5e5e5; text-align: right;
  white-space: nowrap }
.text { text-align: left; white-space: pre-wrap; overflow-wrap: anywhere; min-width: 9rem }
.charts { display: flex; flex-wrap: wrap; gap: 1rem; margin-top: 1.5rem }
figure { flex: 1 1 20rem; margin: 0 } img { width: 100% }
.key, .bar { display: inline-block; height: .7em; margin-right: .5em }
.key { width: 1.2em } .bar { background: #0072b2 }
"""


class _Markup(str):
    """HTML made here. Any other string is the user's, and is escaped."""


def write_report(path: Path, evaluation: Evaluation, title: str) -> None:
    # A file name that is not valid UTF-8 reaches Python as characters that cannot be written.
    write_text(path, render_report(evaluation, title).encode(errors="backslashreplace").decode())


def render_report(evaluation: Evaluation, title: str) -> str:
    """The page: metrics, DET curves, score histograms, breakdowns and the worst trials."""
    trials, system = evaluation.trials, evaluation.system
    is_target = trials.is_target
    if is_target is None or not system.metrics:
        raise UserError("A report needs labelled trials, with both targets and impostors.")
    is_calibrated = "threshold" in system.metrics
    threshold = system.metrics["threshold" if is_calibrated else "eer_threshold"]
    threshold_name = "calibrated threshold" if is_calibrated else "EER threshold"
    body = [
        _tag("h1", title),
        _tag("p", evaluation.overview()),
        _metrics_table(evaluation),
        _tag("p", evaluation.decision() or f"The EER is reached at a score of {threshold:.4g}."),
        _charts(evaluation, is_target, threshold, threshold_name),
    ]
    splits = []
    if evaluation.seconds is not None:
        splits.append(
            ("shorter side's duration", breakdown.by_duration(trials, evaluation.seconds))
        )
    if evaluation.groups is not None:
        column = evaluation.options.facts.group_title
        splits.append((column, breakdown.by_group(trials, evaluation.groups)))
    for heading, (names, parts) in splits:
        measured = breakdown.measure_parts(names, parts, system.scores, is_target, threshold)
        body += [
            _tag("h2", f"By {heading}"),
            _tag("p", f"Misses and false accepts are at the {threshold_name}, {threshold:.4g}."),
            _parts_table(measured),
        ]
    body += [
        _tag("h2", "Lowest-scoring targets"),
        _tag("p", "Labelled as one speaker. Listen for noise, silence or a wrong label."),
        _worst_table(trials, system.scores, np.flatnonzero(is_target), sign=1),
        _tag("h2", "Highest-scoring impostors"),
        _tag("p", "Labelled as two speakers. Listen for one person under two names."),
        _worst_table(trials, system.scores, np.flatnonzero(~is_target), sign=-1),
    ]
    head = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _tag("title", title),
        _tag("style", _Markup(_STYLE)),
    ]
    return "\n".join([*head, *body, "</html>\n"])


def _metrics_table(evaluation: Evaluation) -> _Markup:
    metrics = [metric for metric in METRIC_TITLES if metric in evaluation.system.metrics]
    rows: list[list[str]] = []
    for number, system in enumerate((evaluation.system, *evaluation.others)):
        key = _tag("span", class_="key", style=f"background: {charts.colour(number)}")
        figures = [system.figure(name) if name in system.metrics else "" for name in metrics]
        rows.append([_joined(key, system.name), *figures])
    return _table(["System", *(METRIC_TITLES[metric] for metric in metrics)], rows)


def _charts(evaluation: Evaluation, is_target: NDArray, threshold: float, name: str) -> _Markup:
    system = evaluation.system
    curves = [each.curve for each in (system, *evaluation.others) if each.curve is not None]
    axis = "Log-likelihood ratio" if system.are_ratios else "Score"
    det = charts.det_chart(curves, len(is_target))
    histogram = charts.score_histogram(system.scores, is_target, threshold, name, axis)
    figures = [
        _figure(det, "DET curves. Lower left is better; a dot marks the EER."),
        _figure(histogram, f"Scores: {system.name}."),
    ]
    return _tag("div", *figures, class_="charts")


def _figure(svg: str, caption: str) -> _Markup:
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
    image = _Markup(f'<img src="{source}" alt="{html.escape(caption)}">')
    return _tag("figure", image, _tag("figcaption", caption))


def _parts_table(parts: Sequence[breakdown.Part]) -> _Markup:
    highest = max(part.eer or 0 for part in parts) or 1
    rows: list[list[str]] = []
    for part in parts:
        eer, miss, accept = (
            "n/a" if rate is None else f"{rate:.2%}"
            for rate in (part.eer, part.miss, part.false_accept)
        )
        width = f"width: {10 * (part.eer or 0) / highest:.1f}em"
        bar = _tag("span", class_="bar", style=width)
        counts = [f"{part.targets:,}", f"{part.impostors:,}"]
        rows.append([part.name, *counts, _joined(bar, eer), miss, accept])
    return _table(["Trials", "Targets", "Impostors", "EER", "Misses", "False accepts"], rows)


def _worst_table(trials: Trials, scores: NDArray, rows: NDArray, sign: int) -> _Markup:
    worst = rows[np.argsort(sign * scores[rows], kind="stable")[:_WORST_TRIALS]]
    enrol, test = trials.ids[trials.enrol[worst]], trials.ids[trials.test[worst]]
    cells = zip(enrol, test, map("{:.3f}".format, scores[worst]), strict=True)
    return _table(["Enrolment", "Test", "Score"], cells, text_columns=2)


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> _Markup:
    def line(kind: str, cells: Sequence[str]) -> _Markup:
        texts = [_tag(kind, cell, class_="text") for cell in cells[:text_columns]]
        return _tag("tr", *texts, *(_tag(kind, cell) for cell in cells[text_columns:]))

    table = _tag("table", line("th", heading), *(line("td", row) for row in rows))
    return _tag("div", table, class_="table")


def _tag(name: str, /, *children: str, **attributes: str) -> _Markup:
    listed = "".join(
        f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items()
    )
    return _Markup(f"<{name}{listed}>{_joined(*children)}</{name}>")


def _joined(*parts: str) -> _Markup:
    return _Markup("".join(p if isinstance(p, _Markup) else html.escape(p) for p in parts))
