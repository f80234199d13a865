"""Chooses the measurement that suits a model's task."""

from pathlib import Path

from tfspk.config import tasks
from tfspk.corpus import Corpus
from tfspk.inference.extraction import Extractor
from tfspk.inference.measures.anomalies import measure_anomalies
from tfspk.inference.measures.classes import measure_classes
from tfspk.inference.measures.result import Measured
from tfspk.inference.measures.tags import measure_tags


def measure(extractor: Extractor, corpus: Corpus, confusion: Path | None = None) -> Measured:
    match extractor.card.params.task:
        case tasks.Tag():
            return measure_tags(extractor, corpus)
        case tasks.Anomaly(max_fpr=max_fpr):
            return measure_anomalies(extractor, corpus, max_fpr)
    return measure_classes(extractor, corpus, confusion)
