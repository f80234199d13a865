"""What TensorBoard shows."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib import colormaps

from tfspk.artifacts.card import Card
from tfspk.base.files import write_text
from tfspk.config import Params, to_dict
from tfspk.corpus import Corpus
from tfspk.training.checkpoints import cannot_write
from tfspk.training.state import TrainerState

_EXAMPLES = 3
_MOST_PROJECTED = 2000
_PROJECTOR_CONFIG = """embeddings {
  tensor_name: "validation embeddings"
  tensor_path: "embeddings.tsv"
  metadata_path: "speakers.tsv"
}
"""


class Summaries:
    """Writes the runs `train` and `validation`. They share tags, so their curves overlay."""

    def __init__(self, folder: Path, state: TrainerState) -> None:
        self._validation_folder = folder / "validation"
        self._pending: dict[str, list[float]] = defaultdict(list)
        self._train = tf.summary.create_file_writer(str(folder / "train"))
        # Epochs are written afresh from the checkpoint, so a crash can neither lose nor double one.
        for events in self._validation_folder.glob("events.out.tfevents.*"):
            events.unlink()
        self._validation = tf.summary.create_file_writer(str(self._validation_folder))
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

    def parameters(self, params: Params, step: int) -> None:
        lines = json.dumps(to_dict(params), indent=2, ensure_ascii=False).split("\n")
        with self._train.as_default(step):  # Indented, it is a code block whatever it holds.
            tf.summary.text("parameters", "\n".join(f"    {line}" for line in lines))

    def graph(self, graph: tf.Graph) -> None:
        with self._train.as_default():
            tf.summary.graph(graph)

    def examples(self, inputs: tf.Tensor, features: tf.Tensor, card: Card) -> None:
        """The first segments of a batch, augmented, as the encoder sees them and as sound."""
        pictures = np.flip(np.swapaxes(features[:_EXAMPLES], 1, 2), axis=1)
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
            write_text(self._validation_folder / f"{name}.tsv", "".join(lines))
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
