"""ONNX for sherpa-onnx, which computes the features itself."""

from pathlib import Path

from tfspk.exporting.formats.base import write_with_card
from tfspk.exporting.formats.onnx import convert
from tfspk.exporting.serving import features_input
from tfspk.tasks.base import Task


def write(task: Task, path: Path) -> None:
    """Normalisation stays in the graph, so sherpa-onnx is asked for none."""
    model = convert(task, features_input(task.card))
    metadata = {
        "framework": "wespeaker",  # It knows three names. This one selects Kaldi's filter banks.
        "language": "unknown",
        "sample_rate": task.card.sample_rate,
        "output_dim": task.model.sizes[task.params.embedding.node],
        "normalize_samples": 0,  # 16-bit sample values, as in Kaldi.
    }
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=str(value))
    write_with_card(path, model.SerializeToString(), task.card)
