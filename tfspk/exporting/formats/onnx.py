"""ONNX, converted by tf2onnx and run by ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.base.system import require_extra
from tfspk.exporting.formats.base import ExportedNetwork, converting, write_with_card
from tfspk.exporting.serving import serving, usual_input
from tfspk.models.frontends import build_frontend
from tfspk.runtime.batching import Outputs
from tfspk.tasks.base import Task

OPSET = 17


def write(task: Task, path: Path) -> None:
    write_with_card(path, convert(task, usual_input(task.card)).SerializeToString(), task.card)


def convert(task: Task, takes: tf.TensorSpec) -> Any:
    """A `ModelProto` whose free axes are named `batch`, and `samples` or `frames`."""
    import onnx
    import tf2onnx

    function = serving(task, takes, converter="onnx")
    with converting("ONNX"):
        model, _ = tf2onnx.convert.from_function(function, function.input_signature, OPSET)
        onnx.checker.check_model(model)  # tf2onnx leaves in place what it cannot convert.
    shapes = function.get_concrete_function().output_shapes
    for output in model.graph.output:
        output.CopyFrom(
            onnx.helper.make_tensor_value_info(
                output.name, onnx.TensorProto.FLOAT, ["batch", *shapes[output.name][1:]]
            )
        )
    names = ["batch", "samples" if takes.name == "waveform" else "frames"]
    for value in model.graph.input:
        for axis, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
            axis.dim_param = name
    return model


class OnnxNetwork(ExportedNetwork):
    """A file that takes the features of the model's own front end is given them from audio."""

    def __init__(self, path: Path, card: Card) -> None:
        super().__init__(path, card)
        require_extra("onnx", f"Running {path}", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # Errors only.
        # Spinning threads would starve the one that decodes the next clips.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with self.loading():
            self._session = onnxruntime.InferenceSession(
                path.read_bytes(), options, ["CPUExecutionProvider"]
            )
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]
        self._frontend = build_frontend(card.params.frontend)

    def unpadded(self, inputs: NDArray[np.float32], **extra: NDArray) -> Outputs:
        name = self.input_name(inputs)
        if name == "waveform" and "features" in self._inputs:
            name, inputs = "features", self._frontend(tf.constant(inputs))[0].numpy()
        self.require_input(name, self._inputs)
        found = self._session.run(self._outputs, {name: inputs, **extra})
        return dict(zip(self._outputs, found, strict=True))
