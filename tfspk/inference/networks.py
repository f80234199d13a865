"""Ways to run a model on NumPy batches: as Keras layers, or as a SavedModel's own graph."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.experiment.card import Card
from tfspk.experiment.tensors import Arrays, assign
from tfspk.inference.batching import Outputs
from tfspk.models.speaker import SpeakerModel, build_model
from tfspk.models.weights import named_weights


def restore_model(card: Card, weights: Arrays, source: object) -> SpeakerModel:
    """A float32 model on one device, however it was trained."""
    model = build_model(card.params, card.feature_width)
    assign(named_weights(model), weights, source)
    return model


class KerasNetwork:
    """Gives the nodes named in `outputs`, each under its key. It is traced once for all lengths."""

    def __init__(self, model: SpeakerModel, outputs: dict[str, str]) -> None:
        def run(inputs: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
            nodes = model(inputs, lengths)
            return {name: nodes[node] for name, node in outputs.items()}

        self._function = tf.function(run, autograph=False)
        self._traces: dict[tuple[int, ...], tf.types.experimental.ConcreteFunction] = {}

    def traced(self, width: tuple[int, ...]) -> tf.types.experimental.ConcreteFunction:
        """`width` is () for waveforms and (width,) for features."""
        if width not in self._traces:
            self._traces[width] = self._function.get_concrete_function(
                tf.TensorSpec([None, None, *width]), tf.TensorSpec([None], tf.int32)
            )
        return self._traces[width]

    def __call__(self, inputs: NDArray[np.float32], lengths: NDArray[np.int32]) -> Outputs:
        outputs = self.traced(inputs.shape[2:])(tf.constant(inputs), tf.constant(lengths))
        return {name: value.numpy() for name, value in outputs.items()}


class SavedNetwork:
    def __init__(self, path: Path, card: Card) -> None:
        try:
            self._loaded = tf.saved_model.load(str(path))
        except (tf.errors.OpError, OSError, ValueError, IndexError, RuntimeError) as error:
            cause = str(error).splitlines()[0][:160]
            raise UserError(f"The export {path} is damaged ({cause}). Export it again.") from error
        self.signatures = self._loaded.signatures
        self._features_only = card.feature_width is not None

    def __call__(self, inputs: NDArray[np.float32], lengths: NDArray[np.int32]) -> Outputs:
        name = "waveform" if inputs.ndim == 2 else "features"
        beside_waveform = name == "features" and not self._features_only
        signature = self.signatures["from_features" if beside_waveform else "with_lengths"]
        outputs = signature(**{name: tf.constant(inputs), "lengths": tf.constant(lengths)})
        return {name: value.numpy() for name, value in outputs.items()}


def frames_per_batch() -> int:
    """Small batches stay in a CPU's cache; a GPU needs large ones to be kept busy."""
    return 24_000 if tf.config.get_visible_devices("GPU") else 3_000
