"""A writer for each format: SavedModel, ONNX, ONNX for sherpa-onnx, and TFLite."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfspk.artifacts.cache import write_checksums
from tfspk.artifacts.card import Card
from tfspk.artifacts.model_files import pack
from tfspk.artifacts.stored import CACHED_ONNX, EXPORT_CARD
from tfspk.base.errors import UserError
from tfspk.base.terminal import quiet
from tfspk.embedding.runtimes import cause_of
from tfspk.exporting import silence
from tfspk.exporting.serving import features_input, serving, signatures, usual_input
from tfspk.restoring.weights import as_tree
from tfspk.tasks.base import Task

log = logging.getLogger(__name__)

OPSET = 17


def write_saved_model(task: Task, folder: Path) -> None:
    # A bare module tracks each variable once, where Keras's own export stores it twice.
    root = tf.Module()
    root.weights = as_tree(task.exported_weights)
    try:
        tf.saved_model.save(root, str(folder), signatures(task))
    except tf.errors.OpError as error:
        raise UserError(f"Cannot write the export: {error.message}", code="cannot_write") from error
    task.card.write(folder / EXPORT_CARD)
    if gpu_only := [name for name in operations_in(folder) if "cudnn" in name.lower()]:
        raise RuntimeError(f"The export holds operations that need a GPU: {gpu_only}")


def operations_in(folder: Path) -> set[str]:
    graph = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    inner = [node for function in graph.library.function for node in function.node_def]
    return {node.op for node in [*graph.node, *inner]}


def write_onnx(task: Task, path: Path) -> None:
    _write_with_card(path, _to_onnx(task, usual_input(task.card)).SerializeToString(), task.card)


def write_sherpa(task: Task, path: Path) -> None:
    """sherpa-onnx computes the features. Their normalisation stays in the graph."""
    model = _to_onnx(task, features_input(task.card))
    metadata = {
        "framework": "wespeaker",  # This makes sherpa-onnx compute Kaldi's filter banks.
        "language": "unknown",
        "sample_rate": task.card.sample_rate,
        "output_dim": task.model.sizes[task.params.embedding.node],
        "normalize_samples": 0,  # 16-bit sample values, as in Kaldi.
    }
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=str(value))
    _write_with_card(path, model.SerializeToString(), task.card)


def write_cache_entry(task: Task, folder: Path) -> None:
    """Writes a cached model: an ONNX copy to embed with, and the weights in a SavedModel's layout.

    Only tfspk runs this graph, on clips whose digital silence it has cut out already.
    """
    task.card.write(folder / EXPORT_CARD)
    checkpoint = tf.train.Checkpoint(weights=as_tree(task.exported_weights))
    checkpoint.write(str(folder / "variables" / "variables"))
    model = _to_onnx(task, usual_input(task.card), cuts_silence=False)
    (folder / CACHED_ONNX).write_bytes(model.SerializeToString())
    write_checksums(folder)


def write_tflite(task: Task, path: Path, int8: bool = False) -> None:
    """The batch is one clip: a recurrent layer converts only with a fixed batch size."""
    function = serving(task, usual_input(task.card, batch=1), converter="tflite")
    root = tf.Module()
    root.weights = [weight.value for weight in task.exported_weights.values()]
    with _converting("TFLite"):
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [function.get_concrete_function()], root
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
        # Halves the time that a recurrent layer spends copying its outputs.
        converter._experimental_enable_dynamic_update_slice = True
        model = converter.convert()
    _write_with_card(path, model, task.card)


def _to_onnx(task: Task, input_spec: tf.TensorSpec, cuts_silence: bool = True) -> Any:
    """A `ModelProto` whose free axes are named `batch`, and `samples` or `frames`."""
    import tf2onnx
    from onnx import TensorProto, checker, helper

    from tfspk.exporting.clip_by_clip import run_clip_by_clip
    from tfspk.exporting.folding import fold_normalisations

    function = serving(task, input_spec, converter="onnx")
    with _converting("ONNX"):
        model, _ = tf2onnx.convert.from_function(function, function.input_signature, OPSET)
        checker.check_model(model)  # tf2onnx leaves in place what it cannot convert.
    fold_normalisations(model.graph)
    shapes = function.get_concrete_function().output_shapes
    for output in model.graph.output:
        shape = ["batch", *shapes[output.name][1:]]
        output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, shape))
    names = ["batch", "samples" if input_spec.name == "waveform" else "frames"]
    for value in model.graph.input:
        for axis, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
            axis.dim_param = name
    if cuts_silence and silence.is_needed(task.card):
        cutter = tf.function(lambda clip: silence.cut(clip, None, task.card)[0], autograph=False)
        one_clip = tf.TensorSpec([1, *input_spec.shape[1:]], name="clip")
        with quiet():
            first, _ = tf2onnx.convert.from_function(cutter, [one_clip], OPSET)
        run_clip_by_clip(model.graph, first.graph)
        checker.check_model(model)
    return model


@contextmanager
def _converting(format_name: str) -> Iterator[None]:
    """Keeps a converter quiet, and turns its failure into a UserError."""
    log.info("Converting to %s. A large network can take a few minutes.", format_name)
    try:
        with quiet():
            yield
    except (UserError, OSError, MemoryError):
        raise
    except Exception as error:
        raise UserError(
            f"This model does not convert to {format_name} ({cause_of(error)}).",
            "`format=savedmodel` takes every model, and `verbose` shows the converter's report.",
            code="unsupported",
        ) from error


def _write_with_card(path: Path, model: bytes, card: Card) -> None:
    path.write_bytes(model)
    with TemporaryDirectory() as folder:
        card.write(Path(folder))
        pack(Path(folder), path)
