"""What a recipe or a model is made of, and how well it fits labelled data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfspk.analysis.pictures import check_picture_path, draw_tsne, groups_of
from tfspk.artifacts.card import Card, inputs_of
from tfspk.artifacts.stored import StoredModel, is_export
from tfspk.base.errors import UserError
from tfspk.base.files import all_or_none, check_outputs
from tfspk.base.remote import url_of
from tfspk.base.spreadsheets import write_csv
from tfspk.base.terminal import show_logs
from tfspk.config import load_params
from tfspk.config.loading import Overrides, recipes
from tfspk.corpus import Corpus
from tfspk.embedding.inputs import open_for, open_inputs
from tfspk.framework import start_tensorflow
from tfspk.importing.named import locate, model_id_of
from tfspk.scoring.clip_facts import read_groups
from tfspk.training.data import GivenData, as_examples
from tfspk.training.job import PathOrUrl, Recipe
from tfspk.training.memory import naming_oversized_keys

FRAMES = 200
_WORST_SHOWN = 10


@dataclass(frozen=True)
class Block:
    """`output` leaves out the batch. `weights` includes the stored statistics."""

    name: str
    output: tuple[int, ...]
    weights: int
    trainable: int
    multiply_adds: int


@dataclass(frozen=True)
class Architecture:
    """A network's layers, two levels deep. The totals leave out the objective.

    Attributes:
        multiply_adds: For `FRAMES` frames, of the layers with a kernel, as in published counts.
        nodes: The size of each layer that can be taken as the embedding; `node` is the one that is.
        shapes: Of every weight, by the name that `init.skip` and `init.freeze` match.
    """

    layers: list[Block]
    weights: int
    trainable: int
    multiply_adds: int
    nodes: dict[str, int]
    node: str
    shapes: dict[str, list[int]]

    def summary(self, with_shapes: bool = False) -> dict[str, Any]:
        left_out = ("node",) if with_shapes else ("node", "shapes")
        return {name: value for name, value in asdict(self).items() if name not in left_out}

    def describe(self, with_shapes: bool = False) -> str:
        rows = [("layer", "output", "weights", "multiply-adds")]
        for each in self.layers:
            shape = " x ".join(map(str, each.output))
            rows.append((each.name, shape, f"{each.weights:,}", f"{each.multiply_adds:,}"))
        nodes = ", ".join(f"{node} ({size})" for node, size in self.nodes.items())
        lines = [
            *("{:<32} {:>16} {:>12} {:>15}".format(*row) for row in rows),
            "",
            f"{self.trainable:,} trainable weights, {self.weights:,} with stored statistics, "
            "not counting the objective's.",
            f"{self.multiply_adds / 1e9:.3g} G multiply-adds for {FRAMES} frames.",
            f"Nodes: {nodes}. The embedding is {self.node}.",
        ]
        if with_shapes:
            lines += ["", *(f"{name}  {shape}" for name, shape in self.shapes.items())]
        return "\n".join(lines)


@dataclass(frozen=True)
class Fit:
    """How well a model fits labelled data, utterance by utterance.

    Attributes:
        corpus: The utterances that could be used; the arrays have a row for each.
        figures: Mean `loss` and `accuracy`, where the model has the data's classes.
        angles: Radians to the utterance's own class; NaN where there is nothing to compare with.
        reference: What the angles are measured against, in words.
    """

    corpus: Corpus
    figures: dict[str, float]
    embeddings: NDArray[np.float32]
    angles: NDArray[np.float64]
    reference: str

    def worst_first(self) -> list[tuple[str, str, float]]:
        """(utterance, label, angle). The first are the likeliest to be wrongly labelled."""
        corpus = self.corpus
        return [
            (corpus.ids[row], corpus.label_names[corpus.labels[row]], float(self.angles[row]))
            for row in np.argsort(-self.angles)
            if corpus.labelled and not np.isnan(self.angles[row])
        ]

    def summary(self) -> dict[str, Any]:
        names = ("utterance", "label", "radians")
        worst = [dict(zip(names, row, strict=True)) for row in self.worst_first()[:_WORST_SHOWN]]
        return {**self.figures, "utterances": len(self.corpus), "worst": worst}

    def describe(self) -> str:
        forms = {"loss": "loss {:.3f}", "accuracy": "accuracy {:.2%}"}
        figures = [forms[name].format(value) for name, value in self.figures.items()]
        missing = "no loss or accuracy, since the model holds no class vectors for these labels"
        lines = [f"{len(self.corpus):,} utterances: {', '.join(figures) or missing}."]
        if worst := self.worst_first()[:_WORST_SHOWN]:
            lines += ["", f"Furthest from {self.reference}, in radians. Check these labels first:"]
            lines += [f"  {angle:.2f}  {label}  {clip}" for clip, label, angle in worst]
        return "\n".join(lines)


def inspect(
    target: Recipe,
    data: GivenData | None = None,
    *,
    overrides: Overrides = (),
    case: str | None = None,
    checkpoint: str | int | None = None,
    untrained: bool = False,
    angles: PathOrUrl | None = None,
    tsne: PathOrUrl | None = None,
    metadata: PathOrUrl | None = None,
    by: str | None = None,
    allow_commands: bool = False,
    sample_rate: int | None = None,
) -> Architecture | Fit:
    """A recipe's or a model's layers, or with `data` its fit, as `tfspk-inspect` shows them.

    Args:
        target: A recipe, a run, a SavedModel export or a published model's name.
        untrained: Use a model's first weights. A recipe has no others.
        angles: A CSV file to write, with each utterance's angle to its own class, worst first.
        tsne: A picture of the embeddings to draw, coloured by label, or by the column `by` of
            `metadata`, a table keyed by clip or by speaker.
    """
    show_logs()
    given = {"data": data, "angles": angles, "tsne": tsne, "metadata": metadata, "by": by}
    needs = {"angles": "data", "tsne": "data", "metadata": "tsne", "by": "metadata"}
    for name, needed in needs.items():
        if given[name] is not None and given[needed] is None:
            raise UserError(f"`{name}` needs `{needed}` too.")
    check_outputs({"target": target, **given}, "angles", "tsne")
    target = fspath(target) if isinstance(target, PathLike) else target
    stored = None if isinstance(target, Mapping) else _model_named(target, checkpoint)
    if stored is not None and (overrides or case):
        raise UserError(
            f"`overrides` and `case` are for a recipe, and {target} is a trained model."
        )
    card = stored.card if stored else Card(load_params(target, overrides, case=case), ("", ""))
    corpus = groups = None
    if data is not None:
        if stored is None:
            corpus = open_for(card.params, data, sample_rate, allow_commands=allow_commands)
        else:
            corpus = open_inputs(data, card, allow_commands, sample_rate)
        corpus = as_examples(corpus, card.params)
        card = card if stored else Card(card.params, corpus.label_names, inputs_of(corpus))
        groups = None if metadata is None else read_groups(Path(metadata), by)
        if tsne is not None:
            check_picture_path(Path(tsne))
            groups_of(corpus, groups)  # A table that names nobody should fail before the work.
        if angles is not None and not corpus.labelled:
            raise UserError(f"`angles` needs labels, and {corpus.name} has none.")
    start_tensorflow()

    from tfspk.analysis.network import architecture_of, measure_fit, task_of

    with naming_oversized_keys(card.params):
        task, has_classes = task_of(card, None if untrained else stored)
        if corpus is None:
            return architecture_of(task)
        fit = measure_fit(task, corpus, has_classes)
    with all_or_none():
        if angles is not None:
            write_csv(Path(angles), [("utterance", "label", "radians"), *fit.worst_first()])
        if tsne is not None:
            title = by or ("label" if metadata is None else Path(metadata).stem)
            draw_tsne(fit.embeddings, groups_of(fit.corpus, groups), title, Path(tsne))
    return fit


def _model_named(target: str, checkpoint: str | int | None) -> StoredModel | None:
    """None for a recipe, which goes before a published model of the same name."""
    path = Path(target)
    published = target.lower() not in recipes() and not path.exists() and model_id_of(target)
    if published or url_of(target) or path.is_dir() or is_export(path):
        return StoredModel.open(fspath(locate(target)), checkpoint)
    return None
