"""Accuracy of a classifier, and its confusion matrix."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.files import replacing
from tfspk.corpus import Corpus
from tfspk.evaluation.result import Measured, require_known_labels
from tfspk.runtime.embedder import Embedder

_MOST_NAMED = 40  # With more classes than this, names and counts would not be legible.


def measure_classes(embedder: Embedder, corpus: Corpus, picture: Path | None = None) -> Measured:
    card = embedder.card
    require_known_labels(corpus, card)
    rows, outputs = embedder.run(corpus)
    truth, ranked = card.targets_of(corpus)[rows], np.argsort(-outputs["probabilities"], axis=1)
    hits = ranked == truth[:, np.newaxis]
    per_class = {
        card.labels[each]: float(hits[truth == each, 0].mean()) for each in np.unique(truth)
    }
    top1, top5 = float(hits[:, 0].mean()), float(hits[:, :5].any(axis=1).mean())
    lines = [
        f"{len(rows):,} clips, {len(per_class):,} classes",
        f"  Top-1  {top1:.2%}",
        f"  Top-5  {top5:.2%}",
        "",
    ]
    worst = sorted(per_class, key=per_class.__getitem__)[:_MOST_NAMED]
    lines += [f"  {per_class[name]:7.2%}  {name}" for name in worst]
    if picture is not None:
        draw_confusions(picture, truth, ranked[:, 0], card.labels)
    names = np.array(card.labels, object)
    confidence = outputs["probabilities"].max(axis=1).tolist()
    table = zip(corpus.ids[rows], names[truth], names[ranked[:, 0]], confidence, strict=True)
    return Measured(
        {"accuracy": top1, "top5_accuracy": top5, "clips": len(rows), "per_class": per_class},
        "\n".join(lines),
        [("clip", "label", "predicted", "probability"), *table],
    )


def draw_confusions(path: Path, truth: NDArray, predicted: NDArray, names: tuple[str, ...]) -> None:
    from matplotlib.figure import Figure
    from sklearn.metrics import ConfusionMatrixDisplay

    figure, legible = Figure(figsize=(8, 7), layout="constrained"), len(names) <= _MOST_NAMED
    axes = figure.subplots()
    ConfusionMatrixDisplay.from_predictions(
        truth,
        predicted,
        labels=range(len(names)),
        display_labels=[name.replace("$", r"\$") for name in names],  # Not a formula.
        include_values=legible,
        xticks_rotation="vertical",
        cmap="Blues",
        ax=axes,
    )
    if not legible:
        axes.set(xticks=[], yticks=[])
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120)
