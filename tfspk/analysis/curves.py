"""Draws runs' histories. No TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tfspk.analysis.pictures import literal, save
from tfspk.base.errors import UserError
from tfspk.training.run import RunFolder

_TITLES = {
    "train_loss": "Training loss",
    "valid_loss": "Validation loss (no margin)",
    "valid_accuracy": "Validation accuracy",
    "valid_eer": "Validation EER",
    "learning_rate": "Learning rate",
    "segments_per_second": "Segments per second",
}


def plot_runs(runs: Sequence[RunFolder], path: Path) -> Figure:
    """One panel for each figure that any run has. A cross marks a rejected epoch."""
    histories = {run.location: _history(run) for run in runs}
    epochs = [line for history in histories.values() for line in history]
    shown = [key for key in _TITLES if any(line.get(key) is not None for line in epochs)]
    figure = Figure(figsize=(12, 3.4 * -(-len(shown) // 3)), layout="constrained")
    for number, key in enumerate(shown, start=1):
        axes = figure.add_subplot(
            -(-len(shown) // 3), 3, number, title=_TITLES[key], xlabel="epoch"
        )
        for name, history in histories.items():
            known = [line for line in history if line.get(key) is not None]
            axes.plot(*_points(known, key), ".-", label=literal(name))
            axes.plot(*_points([line for line in known if not line["accepted"]], key), "kx")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        if key == "learning_rate":
            axes.set_yscale("log")
        elif key in ("valid_accuracy", "valid_eer"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    if not all(line["accepted"] for line in epochs):
        figure.axes[0].plot([], [], "kx", label="rejected")
    figure.axes[0].legend()
    save(figure, path)
    return figure


def _history(run: RunFolder) -> list[dict]:
    run.require_existing()
    if not (history := run.read_history()):
        raise UserError(
            f"{run.location} has not finished an epoch yet, so there is nothing to plot."
        )
    return history


def _points(lines: list[dict], key: str) -> tuple[list[int], list[float]]:
    return [line["epoch"] for line in lines], [line[key] for line in lines]
