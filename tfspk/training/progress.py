"""What is shown of a run: the log, the bar, TensorBoard and the profile."""

import json
import logging
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib import colormaps

from tfspk.artifacts.card import Card
from tfspk.audio.waveform import Audio
from tfspk.base.errors import counted
from tfspk.base.files import make_private, make_private_folder, write_text
from tfspk.base.terminal import ProgressBar
from tfspk.config import Params, to_dict
from tfspk.corpus import Corpus
from tfspk.models.layers import context
from tfspk.scoring.speakers import session_warning
from tfspk.training.checkpoints import cannot_write
from tfspk.training.data import TrainingData
from tfspk.training.distributed.strategy import describe
from tfspk.training.schedule import Budget, TrainerState
from tfspk.training.step import StepResult, TrainStep
from tfspk.training.validation import Validated, Validation

log = logging.getLogger(__name__)

_FEW_STEPS = 10
_PROFILED_STEPS = 5
_WARM_UP_FOR_EACH_LENGTH = 3  # The first step of each crop length compiles.
_SMOOTHING = 0.9
_FORMS = {
    "train_loss": "train loss {:.3f}",
    "valid_loss": "valid loss {:.3f}",
    "valid_accuracy": "accuracy {:.1%}",
    "valid_eer": "EER {:.2%}{interval}",
    "learning_rate": "rate {:.2g}",
    "segments_per_second": "{:.0f} segments/s",
}
_INTERVAL = " ({eer_low:.1%} to {eer_high:.1%}, {eer_speakers} speakers)"
_EXAMPLES = 3
_MOST_PROJECTED = 2000
_PROJECTOR_CONFIG = """embeddings {
  tensor_name: "validation embeddings"
  tensor_path: "embeddings.tsv"
  metadata_path: "speakers.tsv"
}
"""


def in_words(figures: Mapping[str, Any]) -> str:
    shown = [name for name in _FORMS if figures.get(name) is not None]
    interval = _INTERVAL.format_map(figures) if figures.get("eer_speakers") else ""
    return "  ".join(_FORMS[name].format(figures[name], interval=interval) for name in shown)


def introduce(
    data: TrainingData, step: TrainStep, validation: Validation, budget: Budget, location: str
) -> None:
    params = data.card.params
    log.info("Training on %s.", _size(data.train, params))
    for corpus, purpose in [(validation.known, "the loss"), (data.compared, "the EER")]:
        if corpus is not None:
            log.info("Validating on %s, for %s.", _size(corpus, params), purpose)
    _warn_of_sessions(validation)
    if not validation.defined["valid_loss"]:
        log.warning("No clips to validate on, so the training loss guides the schedule.")
    log.info(
        "The model has %s weights, and trains on %s.",
        f"{step.task.model.count_params():,}",
        describe(step.strategy),
    )
    if params.train.steps_per_epoch is None and budget.steps_per_epoch < _FEW_STEPS:
        log.warning(
            "With so few clips an epoch is only %s, too few to judge progress by. "
            "Add `overrides=train.steps_per_epoch=50`.",
            counted(budget.steps_per_epoch, "step"),
        )
    if step.batches.streamed:
        log.info("The data is streamed, so a resumed run sees other batches than an unbroken one.")
    log.info("Watch it with: tensorboard --logdir %s", shlex.quote(location))


def _size(corpus: Corpus, params: Params) -> str:
    hop = 1 if isinstance(corpus.content, Audio) else params.frontend.hop_samples
    minutes = corpus.lengths.sum() * hop / params.frontend.sample_rate / 60
    length = f"{minutes / 60:,.1f} h" if minutes >= 60 else f"{minutes:.1f} min"
    labels = f"of {len(corpus.label_names):,} {params.task.label_noun}"
    return f"{len(corpus):,} clips {labels if corpus.labelled else 'without labels'} ({length})"


def _warn_of_sessions(validation: Validation) -> None:
    if validation.defined["valid_eer"] and (text := session_warning(validation.within_sessions)):
        log.warning("%s", text)


def conclude(state: TrainerState, budget: Budget, validation: Validation, params: Params) -> None:
    reason, _ = budget.ending(state) or ("", "")
    minutes = state.seconds / 60
    log.info("Finished with epoch %d, after %.1f minutes: %s.", state.epochs, minutes, reason)
    fine_tunes = params.init.same_network and bool(in_words(state.baseline))
    if fine_tunes:
        after = state.best_figures if state.best_step else state.history[-1]
        log.info("Before:  %s", in_words(state.baseline))
        log.info("After:   %s", in_words({name: after.get(name) for name in state.baseline}))
    if state.best_step == 0:
        log.warning("No epoch did better than the starting weights, which remain the best.")
        return
    epoch = 1 + sum(line["step"] < state.best_step for line in state.history)
    best = f"Best: epoch {epoch} (step {state.best_step})  {in_words(state.best_figures)}"
    log.info("%s", best.strip())
    _warn_of_sessions(validation)
    if fine_tunes:
        _doubt_the_gain(state)


def _doubt_the_gain(state: TrainerState) -> None:
    before, highest = state.baseline.get("valid_eer"), state.best_figures.get("eer_high")
    if before is None or highest is None:
        doubt = "Only the training speakers were measured"
    elif before <= highest:
        doubt = "The EER before lies within the interval of the EER after"
    else:
        return
    log.warning(
        "%s, so the model may be no better for other people. Compare the two with tfspk-evaluate "
        "on more speakers before you use it.",
        doubt,
    )


class Monitor:
    """The bar, one line an epoch, and the figures of each step for TensorBoard."""

    def __init__(self, params: Params, summaries: "Summaries", bar: ProgressBar) -> None:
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


class Summaries:
    """Writes the runs `train` and `validation`. They share tags, so their curves overlay."""

    def __init__(self, folder: Path, state: TrainerState) -> None:
        self._validation_folder = folder / "validation"
        self._pending: dict[str, list[float]] = defaultdict(list)
        make_private_folder(folder)  # It gets examples of the audio, and speakers' embeddings.
        self._train = tf.summary.create_file_writer(str(folder / "train"))
        # Epochs are written afresh from the checkpoint, so a crash can neither lose nor double one.
        for events in self._validation_folder.glob("events.out.tfevents.*"):
            events.unlink()
        self._validation = tf.summary.create_file_writer(str(self._validation_folder))
        make_private(folder / "train")
        self._forget_after(state.step)
        for line in [{"step": 0, **state.baseline}, *state.history]:
            self.epoch(line)

    def close(self) -> None:
        for writer in (self._train, self._validation):
            with suppress(tf.errors.OpError):  # It must not hide why training has ended.
                writer.close()

    def add_step(self, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self._pending[name].append(value)

    def write_steps(self, step: int, **others: float) -> None:
        """Writes the mean of each figure added since the last time, and `others` as they are."""
        means = {name: np.mean(values) for name, values in self._pending.items()}
        self._pending.clear()
        with self._train.as_default(step):
            for name, value in (means | others).items():
                tf.summary.scalar(name, value)

    def epoch(self, line: Mapping[str, Any]) -> None:
        with self._validation.as_default(line["step"]):
            for name, value in line.items():
                if name.startswith("valid_") and value is not None:
                    tf.summary.scalar(name.removeprefix("valid_"), value)
        self.flush()

    def flush(self) -> None:
        self._validation.flush()
        self._train.flush()

    def model(self, parts: TrainStep, validation: Validation, step: int) -> None:
        """The parameters, and for a new run the graph and some examples."""
        task, batches = parts.task, parts.batches
        lines = json.dumps(to_dict(task.params), indent=2, ensure_ascii=False).split("\n")
        with self._train.as_default(step):  # Indented, it is a code block whatever it holds.
            tf.summary.text("parameters", "\n".join(f"    {line}" for line in lines))
        if step > 0:
            return
        with batches.own_errors():
            batch = next(iter(batches.dataset().take(1)))
        with context.using(keys=batch["keys"]):
            self._examples(batch["inputs"], task.prepare(batch)["inputs"], task.card)
        with self._train.as_default():
            tf.summary.graph(validation.graph(batch["inputs"]))

    def _examples(self, inputs: tf.Tensor, features: tf.Tensor, card: Card) -> None:
        """The first segments of a batch, augmented, as the encoder sees them and as sound."""
        pictures = np.flip(np.swapaxes(features[:_EXAMPLES], 1, 2), axis=1)
        pictures = np.where(np.isfinite(pictures), pictures, 0)
        low, high = np.percentile(pictures, [1, 100], axis=(1, 2), keepdims=True)
        coloured = colormaps["magma"]((pictures - low) / np.maximum(high - low, 1e-9), bytes=True)
        with self._train.as_default(0):
            tf.summary.image("examples/spectrogram", coloured, max_outputs=_EXAMPLES)
            if card.inputs.is_waveform(inputs.shape):
                sounds = np.atleast_3d(inputs[:_EXAMPLES])
                tf.summary.audio("examples/audio", sounds, card.sample_rate, max_outputs=_EXAMPLES)

    def projector(self, corpus: Corpus, embeddings: np.ndarray) -> None:
        rows = np.linspace(0, len(corpus) - 1, min(len(corpus), _MOST_PROJECTED)).astype(int)
        vectors = [[f"{value:.5g}" for value in embeddings[row]] for row in rows]
        names = [[corpus.label_names[corpus.labels[row]], corpus.ids[row]] for row in rows]
        tables: dict[str, Any] = {"embeddings": vectors, "speakers": [["speaker", "clip"], *names]}
        for name, table in tables.items():
            lines = ["\t".join(" ".join(cell.split()) for cell in cells) + "\n" for cells in table]
            write_text(self._validation_folder / f"{name}.tsv", "".join(lines), private=True)
        write_text(self._validation_folder / "projector_config.pbtxt", _PROJECTOR_CONFIG)

    def _forget_after(self, step: int) -> None:
        """Tells TensorBoard to drop the steps that a killed trainer wrote past its checkpoint."""
        started = tf.compat.v1.SessionLog(status=tf.compat.v1.SessionLog.START)
        event = tf.compat.v1.Event(step=step + 1, session_log=started)
        tf.raw_ops.ImportEvent(writer=self._train._resource, event=event.SerializeToString())


@contextmanager
def naming_write_errors(folder: Path) -> Iterator[None]:
    """Words a failure to write the events, which any summary call may be the one to meet."""
    try:
        yield
    except tf.errors.OpError as error:
        if str(folder) not in error.message:
            raise
        raise cannot_write("TensorBoard's events", folder, error) from error


class Profiler:
    """Traces a few steps for TensorBoard's Profile tab. With no folder it does nothing."""

    def __init__(self, folder: Path | None, params: Params) -> None:
        self._folder, self._taken, self._tracing = folder, 0, False
        self._warm_up = _WARM_UP_FOR_EACH_LENGTH * len(params.data.frame_counts)

    @contextmanager
    def step(self, number: int) -> Iterator[None]:
        if self._folder is not None and self._taken == self._warm_up:
            tf.profiler.experimental.start(str(self._folder))
            self._tracing = True
        with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
            yield
        self._taken += 1
        if self._taken == self._warm_up + _PROFILED_STEPS:
            self._stop()

    def close(self) -> None:
        if self._folder is not None and self._taken < self._warm_up + 1:
            log.warning(
                "No profile was taken: it begins after %d steps, and there were %d.",
                *(self._warm_up, self._taken),
            )
        self._stop()

    def _stop(self) -> None:
        if self._tracing:
            self._tracing = False
            tf.profiler.experimental.stop()
            log.info("Wrote a profile. TensorBoard shows it once you have run: pip install xprof")
