"""TFLite with built-in operations only, run by LiteRT."""

from pathlib import Path
from threading import Lock

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.base.system import require_extra
from tfspk.base.terminal import quiet
from tfspk.exporting.formats.base import ExportedNetwork, converting, write_with_card
from tfspk.exporting.serving import serving, usual_input
from tfspk.runtime.batching import Outputs
from tfspk.tasks.base import Task


def write(task: Task, path: Path, int8: bool = False) -> None:
    """The batch is one clip: a recurrent layer converts only with a fixed batch size."""
    function = serving(task, usual_input(task.card, batch=1), converter="tflite")
    root = tf.Module()
    root.weights = [each.value for each in task.exported_weights.values()]
    with converting("TFLite"):
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [function.get_concrete_function()], root
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
        # Halves the time that a recurrent layer spends copying its outputs.
        converter._experimental_enable_dynamic_update_slice = True
        model = converter.convert()
    write_with_card(path, model, task.card)


class TfliteNetwork(ExportedNetwork):
    takes_batches = False

    def __init__(self, path: Path, card: Card) -> None:
        super().__init__(path, card)
        require_extra("tflite", f"Running {path}", "ai_edge_litert")
        from ai_edge_litert.interpreter import Interpreter

        with self.loading(), quiet():
            interpreter = Interpreter(model_content=path.read_bytes())
            interpreter.allocate_tensors()
            self._runner = interpreter.get_signature_runner()
        self._inputs = list(self._runner.get_input_details())
        self._lock = Lock()  # An interpreter has one set of buffers.

    def unpadded(self, inputs: NDArray[np.float32], **extra: NDArray) -> Outputs:
        self.require_input(name := self.input_name(inputs), self._inputs)
        with self._lock:
            return self._runner(**{name: inputs}, **extra)
