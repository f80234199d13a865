"""AUC and partial AUC of an anomaly detector, for each id."""

import logging

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from tfspk.base.errors import UserError, some_of
from tfspk.corpus import Corpus, is_anomalous
from tfspk.evaluation.result import Measured, require_known_labels
from tfspk.runtime.embedder import Embedder

log = logging.getLogger(__name__)


def measure_anomalies(embedder: Embedder, corpus: Corpus, max_fpr: float) -> Measured:
    """Where no file is named as an anomaly, each id's anomalies are the other ids' clips."""
    card = embedder.card
    require_known_labels(corpus, card)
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
        rows, outputs = embedder.run(corpus, {"id": claims})
        scored.append((corpus.ids[rows], claims[rows], truth[rows], outputs["anomaly_score"]))
    clips, claims, truth, scores = map(np.concatenate, zip(*scored, strict=True))
    names = np.array(card.labels, object)[claims]
    by_id = auc_by_id(names, truth, scores, max_fpr)
    mean = {
        key: float(np.mean([each[key] for each in by_id.values()]))
        for key in ("auc", "partial_auc")
    }
    width = max(map(len, [*by_id, "mean"]))
    lines = [f"{'':<{width}}  AUC    partial AUC (up to {100 * max_fpr:g}% false alarms)"] + [
        f"{name:<{width}}  {each['auc']:.3f}  {each['partial_auc']:.3f}"
        for name, each in [*by_id.items(), ("mean", mean)]
    ]
    if stand_ins:
        lines.append("No file is named anomaly_*, so the other ids' clips stood in as anomalies.")
    table = [["clip", "id", "anomaly", "score"]]
    table += map(list, zip(clips, names, truth.astype(int).tolist(), scores.tolist(), strict=True))
    summary = {**mean, "max_fpr": max_fpr, "other_ids_as_anomalies": stand_ins, "ids": by_id}
    return Measured(summary, "\n".join(lines), table)


def auc_by_id(
    ids: NDArray, anomalous: NDArray[np.bool_], scores: NDArray, max_fpr: float
) -> dict[str, dict[str, float]]:
    """The partial AUC is standardised so that chance is 0.5, as in DCASE's baseline."""
    groups = {name: ids == name for name in sorted(set(ids))}
    one_sided = [name for name, rows in groups.items() if len(set(anomalous[rows])) < 2]
    if len(one_sided) == len(groups):
        raise UserError(
            f"An AUC needs both normal clips and anomalies of one id, and {some_of(one_sided)} "
            "have only one kind. Add the other, or use tfspk-predict for the scores alone."
        )
    if one_sided:
        log.warning("No AUC for %s: it needs normal clips and anomalies.", some_of(one_sided))
    return {
        name: {
            "auc": float(roc_auc_score(anomalous[rows], scores[rows])),
            "partial_auc": float(roc_auc_score(anomalous[rows], scores[rows], max_fpr=max_fpr)),
        }
        for name, rows in groups.items()
        if name not in one_sided
    }
