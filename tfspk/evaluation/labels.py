"""How well a model knows its own labels: classes, tags, or the ids of an anomaly detector."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.base.errors import UserError, some_of
from tfspk.base.files import replacing
from tfspk.base.system import require_full_install
from tfspk.corpus import Corpus, is_anomalous
from tfspk.embedding.extraction import run_on_corpus
from tfspk.preparation.pairs import pair_up
from tfspk.scoring.metrics import ErrorCurve, average_precision
from tfspk.verification.model import LoadedModel

log = logging.getLogger(__name__)

_MOST_NAMED = 40  # With more classes than this, names and counts would not be legible.
# Not the recipe's count, so that all models are measured on the same pairs of a corpus.
_PAIRS_PER_CLIP = 4


@dataclass(frozen=True)
class LabelFigures:
    """Rates are fractions. `table` is a heading row, then a row for each clip."""

    table: Sequence[Sequence[Any]] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Every figure, ready for JSON."""
        return {name: value for name, value in vars(self).items() if name != "table"}


@dataclass(frozen=True)
class ClassFigures(LabelFigures):
    accuracy: float
    top5_accuracy: float
    clips: int
    per_class: Mapping[str, float]

    def describe(self) -> str:
        lines = [
            f"{self.clips:,} clips, {len(self.per_class):,} classes",
            f"  Top-1  {self.accuracy:.2%}",
            f"  Top-5  {self.top5_accuracy:.2%}",
            "",
        ]
        worst = sorted(self.per_class, key=self.per_class.__getitem__)[:_MOST_NAMED]
        return "\n".join(lines + [f"  {self.per_class[name]:7.2%}  {name}" for name in worst])


@dataclass(frozen=True)
class TagFigures(LabelFigures):
    """`accuracy` counts the clips whose top 2 miss no true label, or are both true."""

    accuracy: float
    top2_recall: float
    mean_average_precision: float
    clips: int
    labels: int

    def describe(self) -> str:
        return (
            f"{self.clips:,} clips, {self.labels:,} labels\n"
            f"  Mean average precision  {self.mean_average_precision:.3f}\n"
            f"  Top-2 accuracy          {self.accuracy:.2%} (both right), "
            f"{self.top2_recall:.2%} (of true labels)"
        )


@dataclass(frozen=True)
class AnomalyFigures(LabelFigures):
    """`auc` and `partial_auc`, up to `max_fpr` false alarms, are the means of those in `ids`."""

    auc: float
    partial_auc: float
    max_fpr: float
    other_ids_as_anomalies: bool
    ids: Mapping[str, Mapping[str, float]]

    def describe(self) -> str:
        width = max(map(len, [*self.ids, "mean"]))
        lines = [f"{'':<{width}}  AUC    partial AUC (up to {100 * self.max_fpr:g}% false alarms)"]
        lines += [
            f"{name:<{width}}  {each['auc']:.3f}  {each['partial_auc']:.3f}"
            for name, each in [*self.ids.items(), ("mean", self.summary())]
        ]
        if self.other_ids_as_anomalies:
            lines += ["No file is named anomaly_*, so the other ids' clips stood in as anomalies."]
        return "\n".join(lines)


def measure_classes(
    model: LoadedModel, corpus: Corpus, picture: Path | None = None
) -> ClassFigures:
    """`picture` is where to draw the confusion matrix."""
    card = model.card
    _require_known_labels(corpus, card)
    card.require_fit(corpus)
    rows, outputs = run_on_corpus(model.embedder, corpus)
    truth, ranked = card.targets_of(corpus)[rows], np.argsort(-outputs["probabilities"], axis=1)
    hits, names = ranked == truth[:, np.newaxis], np.array(card.labels, object)
    if picture is not None:
        _draw_confusions(picture, truth, ranked[:, 0], card.labels)
    confidence = outputs["probabilities"].max(axis=1).tolist()
    table = zip(corpus.ids[rows], names[truth], names[ranked[:, 0]], confidence, strict=True)
    return ClassFigures(
        [("clip", "label", "predicted", "probability"), *table],
        accuracy=float(hits[:, 0].mean()),
        top5_accuracy=float(hits[:, :5].any(axis=1).mean()),
        clips=len(rows),
        per_class={names[each]: float(hits[truth == each, 0].mean()) for each in np.unique(truth)},
    )


def measure_tags(model: LoadedModel, corpus: Corpus) -> TagFigures:
    """An ordinary corpus is first made into pairs of speakers."""
    card = model.card
    _require_known_labels(corpus, card)
    if corpus.tags is None:
        corpus = pair_up(corpus, _PAIRS_PER_CLIP * len(corpus))
    card.require_fit(corpus)
    rows, outputs = run_on_corpus(model.embedder, corpus)
    probabilities, truth = outputs["probabilities"], card.targets_of(corpus)[rows] > 0
    names = np.array(card.labels, object)
    table = [["clip", "labels", "first", "second", "first_probability", "second_probability"]]
    for clip, own, scores in zip(corpus.ids[rows], truth, probabilities, strict=True):
        best = np.argsort(-scores)[:2]
        table.append([clip, " + ".join(names[own]), *names[best], *scores[best].tolist()])
    figures = tag_figures(probabilities, truth)
    return TagFigures(table, **figures, clips=len(rows), labels=len(names))


def tag_figures(probabilities: NDArray, truth: NDArray[np.bool_]) -> dict[str, float]:
    """Both are `[clips, labels]`. A label that no clip has is left out of the mean precision."""
    found = np.take_along_axis(truth, np.argsort(-probabilities, axis=1)[:, :2], axis=1).sum(axis=1)
    present = truth.any(axis=0)
    precisions = list(map(average_precision, probabilities.T[present], truth.T[present]))
    return {
        "accuracy": float(np.mean(found == np.minimum(truth.sum(axis=1), 2))),
        "top2_recall": float(found.sum() / truth.sum()),
        "mean_average_precision": float(np.mean(precisions)),
    }


def measure_anomalies(model: LoadedModel, corpus: Corpus, max_fpr: float) -> AnomalyFigures:
    """Where no file is named as an anomaly, each id's anomalies are the other ids' clips."""
    card = model.card
    _require_known_labels(corpus, card)
    card.require_fit(corpus)
    own = card.targets_of(corpus)
    anomalous = np.fromiter(map(is_anomalous, corpus.ids), bool, len(corpus))
    stand_ins = not anomalous.any()
    rounds = [(own, anomalous)]
    if stand_ins:
        if len(corpus.label_names) < 2:
            raise UserError(
                f"{corpus.name} has one id and no file named anomaly_*, so nothing in it is an "
                "anomaly. For the scores alone, use tfspk-predict."
            )
        rounds = [(np.full_like(own, claimed), own != claimed) for claimed in np.unique(own)]
    scored = []
    for claims, truth in rounds:
        rows, outputs = run_on_corpus(model.embedder, corpus, {"id": claims})
        scored.append((corpus.ids[rows], claims[rows], truth[rows], outputs["anomaly_score"]))
    clips, claims, truth, scores = map(np.concatenate, zip(*scored, strict=True))
    names = np.array(card.labels, object)[claims]
    by_id = auc_by_id(names, truth, scores, max_fpr)
    table = [["clip", "id", "anomaly", "score"]]
    table += map(list, zip(clips, names, truth.astype(int).tolist(), scores.tolist(), strict=True))
    auc, partial = np.mean([list(each.values()) for each in by_id.values()], axis=0).tolist()
    return AnomalyFigures(table, auc, partial, max_fpr, stand_ins, by_id)


def auc_by_id(
    ids: NDArray, anomalous: NDArray[np.bool_], scores: NDArray, max_fpr: float
) -> dict[str, dict[str, float]]:
    groups = {name: ids == name for name in sorted(set(ids))}
    one_sided = [name for name, rows in groups.items() if len(set(anomalous[rows])) < 2]
    if len(one_sided) == len(groups):
        raise UserError(
            f"An AUC needs both normal clips and anomalies of one id, and {some_of(one_sided)} "
            "have only one kind. Add the other, or use tfspk-predict for the scores alone."
        )
    if one_sided:
        log.warning("No AUC for %s: it needs normal clips and anomalies.", some_of(one_sided))
    curves = {
        name: ErrorCurve.of(scores[rows], anomalous[rows])
        for name, rows in groups.items()
        if name not in one_sided
    }
    return {
        name: {"auc": curve.area(), "partial_auc": curve.area(max_fpr)}
        for name, curve in curves.items()
    }


def check_picture(path: Path) -> None:
    """Refuses a confusion matrix that could not be drawn, before any work is spent."""
    require_full_install("A confusion matrix", "matplotlib", "sklearn")
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise UserError(f"Cannot draw {path}. End the name in .png, .svg or .pdf.")


def _draw_confusions(
    path: Path, truth: NDArray, predicted: NDArray, names: tuple[str, ...]
) -> None:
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


def _require_known_labels(corpus: Corpus, card: Card) -> None:
    noun = card.params.task.label_noun
    if not corpus.labelled:
        raise UserError(f"{corpus.name} has no labels. Put each of the {noun} in a sub-folder.")
    if unknown := sorted(set(corpus.label_names) - set(card.labels)):
        raise UserError(
            f"{corpus.name} has {noun} that the model was not trained on: {some_of(unknown)}. "
            f"It knows {some_of(card.labels)}."
        )
