"""What the user sees while a run trains: the bar, one line an epoch, and TensorBoard's steps."""

import logging
from collections.abc import Mapping
from typing import Any

from tfspk.base.terminal import ProgressBar
from tfspk.config import Params
from tfspk.training.state import TrainerState
from tfspk.training.step import StepResult
from tfspk.training.summaries import Summaries
from tfspk.training.validation import Validated

log = logging.getLogger(__name__)

_SMOOTHING = 0.9
_FORMS = {
    "train_loss": "train loss {:.3f}",
    "valid_loss": "valid loss {:.3f}",
    "valid_accuracy": "accuracy {:.1%}",
    "valid_eer": "EER {:.2%}",
    "learning_rate": "rate {:.2g}",
    "segments_per_second": "{:.0f} segments/s",
}


def in_words(figures: Mapping[str, Any]) -> str:
    shown = [name for name in _FORMS if figures.get(name) is not None]
    return "  ".join(_FORMS[name].format(figures[name]) for name in shown)


class Watcher:
    def __init__(self, params: Params, summaries: Summaries, bar: ProgressBar) -> None:
        self._train, self._summaries, self._bar = params.train, summaries, bar
        self._loss: float | None = None
        self._steps, self._seconds, self._waiting, self._speed = 0, 0.0, 0.0, 0.0

    def step(self, state: TrainerState, result: StepResult, seconds: float, share: float) -> None:
        self._steps += 1
        self._seconds += seconds
        self._waiting += result.seconds_waiting
        rate = state.epoch.learning_rate
        if result.applied:
            self._summaries.add_step(result.figures)
            loss = result.figures["loss"]
            self._loss = loss if self._loss is None else loss + _SMOOTHING * (self._loss - loss)
        if state.step % self._train.summary_steps == 0:
            self._write_steps(state)
        speed = self._speed or self._train.batch_size / seconds
        shown = {"train_loss": self._loss, "learning_rate": rate, "segments_per_second": speed}
        self._bar.update(share, in_words(shown).removeprefix("train "), f"epoch {state.epochs + 1}")

    def end_of_steps(self, state: TrainerState) -> None:
        if self._steps:
            self._write_steps(state)
        self.flush()

    def flush(self) -> None:
        self._summaries.flush()

    def epoch(self, line: Mapping[str, Any], validated: Validated) -> None:
        notes = [] if line["accepted"] else ["rejected"]
        notes += [f"{line['skipped_steps']} steps skipped"] if line["skipped_steps"] else []
        log.info("  ".join([f"epoch {line['epoch']:<3}", in_words(line), *notes]))
        self._summaries.epoch(line)
        if validated.corpus is not None and validated.embeddings is not None:
            self._summaries.projector(validated.corpus, validated.embeddings)

    def _write_steps(self, state: TrainerState) -> None:
        self._speed = self._steps * self._train.batch_size / self._seconds
        speeds = {
            "speed/segments_per_second": self._speed,
            "speed/data_wait_share": self._waiting / self._seconds,
        }
        self._summaries.write_steps(state.step, learning_rate=state.epoch.learning_rate, **speeds)
        self._steps, self._seconds, self._waiting = 0, 0.0, 0.0
