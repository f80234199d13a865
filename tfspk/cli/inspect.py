"""Show a recipe's or a model's layers, weights and operations; with DATA, how it fits that data.

examples:
  tfspk-inspect ecapa --set encoder.channels=256
  tfspk-inspect runs/ecapa speech/ --angles angles.csv
  tfspk-inspect runs/ecapa speech/ --tsne speakers.png --metadata people.csv --by accent
"""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfspk.artifacts.card import Card, inputs_of
from tfspk.artifacts.stored import StoredModel, is_export
from tfspk.base.errors import UserError
from tfspk.base.remote import url_of
from tfspk.cli.command import (
    add_allow_commands_flag,
    add_case_flag,
    add_checkpoint_flag,
    add_json_flag,
    add_set_flag,
    command,
)
from tfspk.cli.score import check_outputs
from tfspk.config import load_params
from tfspk.framework import start_tensorflow

if TYPE_CHECKING:
    from tfspk.corpus import Corpus
    from tfspk.tasks.base import Task

_WORST_SHOWN = 10


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="RECIPE|MODEL", help="a recipe, a run or an export")
    parser.add_argument("data", metavar="DATA", nargs="?", help="labelled data to run it on")
    add_set_flag(parser)
    add_case_flag(parser)
    add_checkpoint_flag(parser)
    add_allow_commands_flag(parser)
    parser.add_argument("--weights", action="store_true", help="list every weight by its name")
    parser.add_argument("--untrained", action="store_true", help="use a model's first weights")
    for name, metavar, text in [
        ("--angles", "CSV", "write each utterance's angle to its own class, worst first"),
        ("--tsne", "PNG", "draw the embeddings"),
        ("--metadata", "FILE", "a table keyed by clip or speaker, to colour --tsne"),
    ]:
        parser.add_argument(name, type=Path, metavar=metavar, help=text)
    parser.add_argument("--by", metavar="COLUMN", help="which column of --metadata")
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    _check(flags)
    stored = StoredModel.open(flags.target, flags.checkpoint) if _is_model(flags.target) else None
    if stored is not None and (flags.overrides or flags.case):
        raise UserError(
            f"--set and --case are for a recipe, and {flags.target} is a trained model."
        )
    card = (
        stored.card
        if stored
        else Card(load_params(flags.target, flags.overrides, case=flags.case), ("", ""))
    )
    corpus = None
    if flags.data:
        card, corpus = _open_data(flags, card, is_recipe=stored is None)
    start_tensorflow()

    from tfspk.exporting.networks import restore_task
    from tfspk.exporting.weights import read_weights
    from tfspk.tasks import build_task

    weights, source = read_weights(stored) if stored and not flags.untrained else (None, "")
    task = build_task(card) if weights is None else restore_task(card, weights, source)
    has_classes = weights is None or any(name.startswith("objective/") for name in weights)
    if corpus is None:
        summary, text = _layers(task, flags.weights)
    else:
        summary, text = _fit(task, corpus, has_classes, flags)
    print(json.dumps(summary) if flags.json else text)


def _is_model(target: str) -> bool:
    return bool(url_of(target) or Path(target).is_dir() or is_export(Path(target)))


def _check(flags: Namespace) -> None:
    check_outputs(flags, "angles", "tsne")
    for flag, needed in [
        ("angles", "data"),
        ("tsne", "data"),
        ("metadata", "tsne"),
        ("by", "metadata"),
    ]:
        if getattr(flags, flag) and not getattr(flags, needed):
            raise UserError(f"--{flag} needs {'DATA' if needed == 'data' else '--' + needed} too.")


def _open_data(flags: Namespace, card: Card, is_recipe: bool) -> tuple[Card, Corpus]:
    from tfspk.runtime.inputs import open_for, open_inputs
    from tfspk.training.data import as_examples

    if is_recipe:
        corpus = open_for(card.params, flags.data, allow_commands=flags.allow_commands)
    else:
        corpus = open_inputs(flags.data, card, flags.allow_commands)
    corpus = as_examples(corpus, card.params)
    return Card(card.params, corpus.label_names, inputs_of(corpus)) if is_recipe else card, corpus


def _layers(task: Task, list_weights: bool) -> tuple[dict[str, Any], str]:
    from tfspk.analysis.layers import FRAMES, blocks_of

    blocks, embedding = blocks_of(task), task.params.embedding
    totals = {
        key: sum(getattr(block, key) for block in blocks)
        for key in ("weights", "trainable", "multiply_adds")
    }
    nodes = {node: task.model.sizes[node] for node in embedding.nodes}
    shapes = {name: list(weight.shape) for name, weight in task.weights.items()}
    rows = [("layer", "output", "weights", "multiply-adds")]
    rows += [
        (
            each.name,
            " x ".join(map(str, each.output)),
            f"{each.weights:,}",
            f"{each.multiply_adds:,}",
        )
        for each in blocks
    ]
    lines = [
        f"{name:<32} {output:>16} {weights:>12} {work:>15}" for name, output, weights, work in rows
    ]
    lines += [
        "",
        f"{totals['trainable']:,} trainable weights, {totals['weights']:,} with stored statistics, "
        "not counting the objective's.",
        f"{totals['multiply_adds'] / 1e9:.3g} G multiply-adds for {FRAMES} frames.",
        f"Nodes: {', '.join(f'{node} ({size})' for node, size in nodes.items())}. "
        f"The embedding is {embedding.node}.",
    ]
    if list_weights:
        lines += ["", *(f"{name}  {shape}" for name, shape in shapes.items())]
    summary = {**totals, "nodes": nodes, "layers": [asdict(block) for block in blocks]}
    return summary | ({"shapes": shapes} if list_weights else {}), "\n".join(lines)


def _fit(
    task: Task, corpus: Corpus, has_classes: bool, flags: Namespace
) -> tuple[dict[str, Any], str]:
    from tfspk.analysis.fit import measure_fit
    from tfspk.analysis.pictures import check_picture_path
    from tfspk.analysis.scatter import draw_tsne, groups_of
    from tfspk.base.spreadsheets import write_csv
    from tfspk.scoring.clip_facts import read_groups

    metadata = flags.metadata and read_groups(flags.metadata, flags.by)
    if flags.tsne:
        check_picture_path(flags.tsne)
        groups_of(corpus, metadata)  # A table that names nobody should fail before the work.
    if flags.angles and not corpus.labelled:
        raise UserError(f"--angles needs labels, and {corpus.name} has none.")
    fit = measure_fit(task, corpus, has_classes)
    worst = fit.worst_first() if corpus.labelled else []
    if flags.angles:
        write_csv(flags.angles, [("utterance", "label", "radians"), *worst])
    if flags.tsne:
        title = flags.by or (flags.metadata.stem if metadata else "label")
        draw_tsne(fit.embeddings, groups_of(fit.corpus, metadata), title, flags.tsne)
    forms = {"loss": "loss {:.3f}", "accuracy": "accuracy {:.2%}"}
    figures = [forms[name].format(value) for name, value in fit.figures.items()]
    missing = "no loss or accuracy, since the model holds no class vectors for these labels"
    lines = [f"{len(fit.corpus):,} utterances: {', '.join(figures) or missing}."]
    if worst:
        lines += ["", f"Furthest from {fit.reference}, in radians. Check these labels first:"]
        lines += [f"  {angle:.2f}  {label}  {clip}" for clip, label, angle in worst[:_WORST_SHOWN]]
    angles = [
        {"utterance": clip, "label": label, "radians": angle}
        for clip, label, angle in worst[:_WORST_SHOWN]
    ]
    return {**fit.figures, "utterances": len(fit.corpus), "worst": angles}, "\n".join(lines)


main = command("inspect", __doc__, add_flags, run)
