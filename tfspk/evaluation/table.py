"""Chooses the measurement that suits a model's task."""

from pathlib import Path

from tfspk.config import tasks
from tfspk.corpus import Corpus
from tfspk.evaluation.anomalies import measure_anomalies
from tfspk.evaluation.classes import measure_classes
from tfspk.evaluation.result import Measured
from tfspk.evaluation.tags import measure_tags
from tfspk.runtime.embedder import Embedder


def measure(embedder: Embedder, corpus: Corpus, confusion: Path | None = None) -> Measured:
    match embedder.card.params.task:
        case tasks.Tag():
            return measure_tags(embedder, corpus)
        case tasks.Anomaly(max_fpr=max_fpr):
            return measure_anomalies(embedder, corpus, max_fpr)
    return measure_classes(embedder, corpus, confusion)
