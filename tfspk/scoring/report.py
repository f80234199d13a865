"""An evaluation as one HTML page, with no scripts and nothing to fetch."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.special import ndtri

from tfspk.base.errors import UserError, counted
from tfspk.base.markup import (
    Markup,
    colour,
    colour_key,
    data_url,
    joined,
    page,
    player,
    table,
    tag,
    write_page,
)
from tfspk.scoring.evaluation import METRIC_TITLES, Evaluation
from tfspk.scoring.metrics import (
    Costs,
    ErrorCurve,
    confidence_intervals,
    equal_error_rate,
    interval_text,
)
from tfspk.scoring.speakers import numbered
from tfspk.scoring.trials import Trials

_WORST_TRIALS, _DURATION_BANDS, _MOST_GROUPS = 15, 5, 30
_RESAMPLES = 100
_DET_PERCENTS = (0.001, 0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80)
_DET_STEP = 0.005  # In standard deviations: finer than a pixel.
_STYLE = """
.charts { display: flex; flex-wrap: wrap; gap: 1rem; margin-top: 1.5rem }
figure { flex: 1 1 20rem; margin: 0 } img { width: 100% }
audio { display: block; height: 2rem; max-width: 100%; margin-top: .2rem }
small { display: block; color: #555; white-space: normal }
"""

# A clip's sound as mp3, by its id. None if there is none to play.
ClipPlayer = Callable[[str], bytes | None]


@dataclass(frozen=True)
class Subset:
    """Some of the trials. A rate is None where they lack the kind of trial that it needs.

    `miss` and `false_accept` are at the whole list's threshold, which a part's own EER hides.
    """

    name: str
    targets: int
    impostors: int
    eer: float | None
    miss: float | None
    false_accept: float | None
    interval: str = ""


def write_report(
    path: Path, evaluation: Evaluation, title: str, sounds: ClipPlayer | None = None
) -> None:
    write_page(path, render_report(evaluation, title, sounds), private=sounds is not None)


def render_report(evaluation: Evaluation, title: str, sounds: ClipPlayer | None = None) -> str:
    """The page: metrics, DET curves, score histograms, breakdowns and the worst trials."""
    trials, system = evaluation.trials, evaluation.system
    is_target = trials.is_target
    if is_target is None or not system.metrics:
        raise UserError("A report needs labelled trials, with both targets and impostors.")
    is_calibrated = "threshold" in system.metrics
    threshold = system.metrics["threshold" if is_calibrated else "eer_threshold"]
    threshold_name = "calibrated threshold" if is_calibrated else "EER threshold"
    body = [
        tag("p", evaluation.overview()),
        _metrics_table(evaluation),
        *([tag("p", tag("strong", caveat))] if (caveat := evaluation.caveat()) else []),
        tag("p", evaluation.decision() or f"The EER is at a score of {threshold:.4g}."),
        _charts(evaluation, is_target, threshold, threshold_name),
    ]
    accepted = (system.scores >= threshold) & ~evaluation.declined
    splits = []
    if evaluation.seconds is not None:
        splits.append(("shorter side's duration", by_duration(trials, evaluation.seconds)))
    if evaluation.groups is not None:
        column = evaluation.options.facts.group_title
        splits.append((column, by_group(trials, evaluation.groups)))
    speakers = None if evaluation.speakers is None else numbered(evaluation.speakers)
    sides = None if speakers is None else speakers[np.stack([trials.enrol, trials.test])]
    for heading, (names, parts) in splits:
        measured = measure_parts(names, parts, system.scores, is_target, accepted, sides)
        body += [
            tag("h2", f"By {heading}"),
            tag("p", f"Misses and false accepts are at the {threshold_name}, {threshold:.4g}."),
            _parts_table(measured),
        ]
    if evaluation.speakers is not None:
        body += [
            tag("h2", "By speaker"),
            tag(
                "p",
                f"Up to {_MOST_GROUPS}, by their errors at the {threshold_name}, worst first. One "
                "speaker's EER has no interval, and serves only to compare them.",
            ),
            _parts_table(
                by_speaker(trials, evaluation.speakers, system.scores, accepted), "Speaker"
            ),
        ]
    body += [
        tag("h2", "Lowest-scoring targets"),
        tag("p", "Labelled as one speaker. Listen for noise, silence or a wrong label."),
        _worst_table(trials, system.scores, np.flatnonzero(is_target), 1, sounds),
        tag("h2", "Highest-scoring impostors"),
        tag("p", "Labelled as two speakers. Listen for one person under two names."),
        _worst_table(trials, system.scores, np.flatnonzero(~is_target), -1, sounds),
    ]
    return page(title, body, _STYLE)


def by_duration(trials: Trials, seconds: NDArray) -> tuple[list[str], NDArray]:
    """Bands of about equal size by each trial's shorter side: names, and each trial's band."""
    shorter = np.minimum(seconds[trials.enrol], seconds[trials.test])
    cuts = np.unique(np.quantile(shorter, np.arange(1, _DURATION_BANDS) / _DURATION_BANDS).round(1))
    cuts = cuts[(cuts > shorter.min()) & (cuts <= shorter.max())]
    ends = [shorter.min(), *cuts, shorter.max()]
    names = [f"{ends[band]:.1f} to {ends[band + 1]:.1f} s" for band in range(len(cuts) + 1)]
    return names, np.searchsorted(cuts, shorter, side="right")


def by_group(trials: Trials, groups: NDArray) -> tuple[list[str], NDArray]:
    """Trials whose sides share a value, then the rest: names, and each trial's part."""
    values, numbers = sorted(set(groups)), numbered(groups)
    enrol, test = numbers[trials.enrol], numbers[trials.test]
    sizes = np.bincount(enrol[enrol == test], minlength=len(values))
    kept = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GROUPS])
    part_of = np.full(len(values), len(kept))
    part_of[kept] = np.arange(len(kept))
    names = [values[number] or "(blank)" for number in kept]
    parts = np.where(enrol == test, part_of[enrol], len(kept) + 1)
    return [*names, "(rarer values)", "(sides differ)"], parts


def by_speaker(
    trials: Trials, speakers: NDArray, scores: NDArray, accepted: NDArray
) -> list[Subset]:
    """The worst speakers' figures. An impostor trial counts for both of its speakers."""
    assert trials.is_target is not None
    names, numbers, is_target = sorted(set(speakers)), numbered(speakers), trials.is_target
    sides = np.stack([numbers[trials.enrol], numbers[trials.test]])
    harm = np.zeros(len(names))
    for rows, wrong in ((is_target, ~accepted), (~is_target, accepted)):
        errors, counts = (
            np.bincount(sides[:, each].ravel(), minlength=len(names))
            for each in (rows & wrong, rows)
        )
        harm += errors / np.maximum(counts, 1)
    worst = np.argsort(-harm, kind="stable")[:_MOST_GROUPS]
    own = ((names[each], (sides == each).any(axis=0)) for each in worst)
    return [_subset(name, scores[rows], is_target[rows], accepted[rows]) for name, rows in own]


def measure_parts(
    names: Sequence[str],
    parts: NDArray,
    scores: NDArray,
    is_target: NDArray,
    accepted: NDArray,
    sides: NDArray | None = None,
) -> list[Subset]:
    """The figures of each part that has trials. `sides`, `[2, trials]`, are their speakers."""
    measured = []
    for number in np.unique(parts):
        rows = parts == number
        part = _subset(names[number], scores[rows], is_target[rows], accepted[rows])
        if part.eer is not None and sides is not None:
            present, own = np.unique(sides[:, rows], return_inverse=True)
            enrol, test = own.reshape(2, -1).astype(np.int32)
            given = scores[rows], is_target[rows], (enrol, test), Costs(), False, _RESAMPLES
            low, high = confidence_intervals(*given)["eer"]
            interval = f" ({interval_text(low, high, 1)}, {counted(len(present), 'speaker')})"
            part = replace(part, interval=interval)
        measured.append(part)
    return measured


def _subset(name: str, scores: NDArray, is_target: NDArray, accepted: NDArray) -> Subset:
    targets, impostors = accepted[is_target], accepted[~is_target]
    eer = equal_error_rate(scores, is_target) if len(targets) and len(impostors) else None
    miss = float(np.mean(~targets)) if len(targets) else None
    accept = float(np.mean(impostors)) if len(impostors) else None
    return Subset(name, len(targets), len(impostors), eer, miss, accept)


def _metrics_table(evaluation: Evaluation) -> Markup:
    metrics = [metric for metric in METRIC_TITLES if metric in evaluation.system.metrics]
    rows: list[list[str]] = []
    for number, system in enumerate((evaluation.system, *evaluation.others)):
        figures = [system.figure(name) if name in system.metrics else "" for name in metrics]
        rows.append([joined(colour_key(number), system.name), *map(_in_two_lines, figures)])
    return table(["System", *(METRIC_TITLES[metric] for metric in metrics)], rows)


def _in_two_lines(figure: str) -> Markup:
    """A figure over its interval, so that the table fits the page."""
    value, _, interval = figure.partition(" ")
    return joined(value, tag("small", interval))


def _charts(evaluation: Evaluation, is_target: NDArray, threshold: float, name: str) -> Markup:
    system = evaluation.system
    curves = [each.curve for each in (system, *evaluation.others) if each.curve is not None]
    axis = "Log-likelihood ratio" if system.are_ratios else "Score"
    det = _det_chart(curves, len(is_target))
    histogram = _histogram(system.scores, is_target, threshold, name, axis)
    figures = [
        _figure(det, "DET curves. Lower left is better; a dot marks the EER."),
        _figure(histogram, f"Scores: {system.name}."),
    ]
    return tag("div", *figures, class_="charts")


def _det_chart(curves: Sequence[ErrorCurve], trial_count: int) -> str:
    """Misses against false accepts on normal-deviate axes, with a dot at each EER."""
    figure, axes = _chart("False accepts (%)", "Misses (%)")
    least = min(max(10 / trial_count, 1e-5), 1e-3)
    limits = ndtri([least, 0.85])
    axes.plot(limits, limits, color="#999999", linewidth=0.8, linestyle=":")
    for number, curve in enumerate(curves):
        points = ndtri(np.clip([curve.false_accept, curve.miss], least / 10, 0.999))
        moved = np.diff(np.round(points / _DET_STEP), prepend=np.inf).any(axis=0)
        axes.plot(*points[:, moved], color=colour(number), linewidth=1.6)
        equal = ndtri(np.clip(curve.equal_error_rate(), least, 0.85))
        axes.plot(equal, equal, "o", color=colour(number), markersize=5, clip_on=False)
    ticks = np.array([percent for percent in _DET_PERCENTS if percent / 100 >= least])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ndtri(ticks / 100), [f"{percent:g}" for percent in ticks])
    axes.set(xlim=limits, ylim=limits)
    return _svg(figure)


def _histogram(
    scores: NDArray, is_target: NDArray, threshold: float, threshold_title: str, axis_title: str
) -> str:
    """Both kinds of trial, each as shares of its own total."""
    figure, axes = _chart(axis_title, "Share of trials (%)")
    edges = np.histogram_bin_edges(scores, bins=60)
    for rows, title, shade in (
        (~is_target, "Impostors", "#777777"),
        (is_target, "Targets", colour(0)),
    ):
        counts, _ = np.histogram(scores[rows], edges)
        axes.stairs(
            100 * counts / counts.sum(), edges, fill=True, alpha=0.6, color=shade, label=title
        )
    axes.axvline(threshold, color="black", linewidth=1, linestyle="--", label=threshold_title)
    figure.legend(loc="outside upper center", ncols=3, fontsize="small", frameon=False)
    return _svg(figure)


def _chart(x_title: str, y_title: str) -> tuple[Figure, Axes]:
    """A chart holds none of the user's text: the page's legends do."""
    figure = Figure(figsize=(5, 4.4), layout="constrained")
    axes = figure.add_subplot(xlabel=x_title, ylabel=y_title, axisbelow=True)
    axes.grid(color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()


def _figure(svg: str, caption: str) -> Markup:
    image = tag("img", src=data_url("image/svg+xml", svg.encode()), alt=caption)
    return tag("figure", image, tag("figcaption", caption))


def _parts_table(parts: Sequence[Subset], title: str = "Trials") -> Markup:
    highest = max(part.eer or 0 for part in parts) or 1
    rows: list[list[str]] = []
    for part in parts:
        eer, miss, accept = (
            "n/a" if rate is None else f"{rate:.2%}"
            for rate in (part.eer, part.miss, part.false_accept)
        )
        width = f"width: {8 * (part.eer or 0) / highest:.1f}em"
        bar = tag("span", class_="bar", style=width)
        counts = [f"{part.targets:,}", f"{part.impostors:,}"]
        rows.append(
            [part.name, *counts, joined(bar, eer, tag("small", part.interval)), miss, accept]
        )
    return table([title, "Targets", "Impostors", "EER", "Misses", "False accepts"], rows)


def _worst_table(
    trials: Trials, scores: NDArray, rows: NDArray, sign: int, sounds: ClipPlayer | None
) -> Markup:
    def side(name: str) -> Markup:
        mp3 = sounds(name) if sounds else None
        return joined(name, player(mp3) if mp3 else "")

    worst = rows[np.argsort(sign * scores[rows], kind="stable")[:_WORST_TRIALS]]
    enrol, test = trials.ids[trials.enrol[worst]], trials.ids[trials.test[worst]]
    cells = zip(map(side, enrol), map(side, test), map("{:.3f}".format, scores[worst]), strict=True)
    return table(["Enrolment", "Test", "Score"], cells, text_columns=2)
