"""The report's charts, as SVG. They hold none of the user's text: the page's legends do."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.special import ndtri

from tfspk.scoring.metrics import ErrorCurve

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DET_PERCENTS = (0.001, 0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80)
_DET_STEP = 0.005  # In standard deviations: finer than a pixel.


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def det_chart(curves: Sequence[ErrorCurve], trial_count: int) -> str:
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


def score_histogram(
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
    figure = Figure(figsize=(5, 4.4), layout="constrained")
    axes = figure.add_subplot(xlabel=x_title, ylabel=y_title, axisbelow=True)
    axes.grid(color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()
