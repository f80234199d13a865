"""Raises the learning rate stage by stage until the loss diverges (Smith, 2017)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from tfspk.analysis.pictures import save
from tfspk.base.files import write_text
from tfspk.base.terminal import ProgressBar
from tfspk.training.step import Settings, StepResult

# To the objective this is the end of a long run, so that its margin is fully on.
_LATE_STEP = 10**9
_SMOOTHING = 0.8
_DIVERGED = 1.5  # Times the lowest smoothed loss, when that is also above the first loss.


class Stage(NamedTuple):
    step: int
    learning_rate: float
    loss: float
    smoothed_loss: float


@dataclass(frozen=True)
class Sweep:
    stages: list[Stage]
    diverged: bool

    @property
    def suggestion(self) -> float | None:
        """A tenth of the rate at which the loss was lowest; None if it never fell."""
        settled = self.stages[len(self.stages) // 10 :]  # The first averages are too noisy.
        lowest = min(settled, key=lambda stage: stage.smoothed_loss, default=None)
        return None if lowest is None or lowest is settled[0] else lowest.learning_rate / 10

    def write(self, table: Path, picture: Path) -> None:
        rows = [Stage._fields, *([f"{value:.6g}" for value in stage] for stage in self.stages)]
        write_text(table, "".join("\t".join(row) + "\n" for row in rows))
        figure = Figure(figsize=(7, 4.5), layout="constrained")
        axes = figure.add_subplot(xscale="log", xlabel="learning rate", ylabel="training loss")
        rates = [stage.learning_rate for stage in self.stages]
        axes.plot(rates, [stage.loss for stage in self.stages], ".", alpha=0.4, label="each stage")
        axes.plot(rates, [stage.smoothed_loss for stage in self.stages], label="smoothed")
        if self.suggestion is not None:
            label = f"suggested: {self.suggestion:.2g}"
            axes.axvline(self.suggestion, color="gray", linestyle="--", label=label)
        axes.grid(alpha=0.3)
        axes.legend()
        save(figure, picture)


def sweep(
    step: Callable[[Settings], StepResult], rates: list[float], steps: int, norm_momentum: float
) -> Sweep:
    """Takes `steps` steps at each of `rates`."""
    stages: list[Stage] = []
    average = 0.0
    with ProgressBar("Sweeping", len(rates)) as bar:
        for done, rate in enumerate(rates, start=1):
            numbers = range(_LATE_STEP + (done - 1) * steps, _LATE_STEP + done * steps)
            results = [step(Settings(number, 1.0, rate, norm_momentum)) for number in numbers]
            losses = [each.figures["loss"] if each.applied else math.inf for each in results]
            if math.isinf(loss := sum(losses) / steps):
                return Sweep(stages, diverged=True)
            average = _SMOOTHING * average + (1 - _SMOOTHING) * loss
            stages.append(Stage(done * steps, rate, loss, average / (1 - _SMOOTHING**done)))
            lowest = min(stage.smoothed_loss for stage in stages)
            limit = max(lowest + (_DIVERGED - 1) * abs(lowest), stages[0].loss)
            if done > 5 and stages[-1].smoothed_loss > limit:
                return Sweep(stages, diverged=True)
            bar.update(done, f"rate {rate:.2g}  loss {stages[-1].smoothed_loss:.3f}")
    return Sweep(stages, diverged=False)
