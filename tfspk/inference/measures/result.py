"""What a measurement gives back."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError, some_of
from tfspk.base.files import replacing
from tfspk.base.spreadsheets import as_plain_text
from tfspk.corpus import Corpus
from tfspk.experiment.card import Card


@dataclass(frozen=True)
class Measured:
    """Attributes:
    summary: The object that --json prints. Rates are fractions.
    text: The same for a terminal.
    table: A heading row, then a row for each clip.
    """

    summary: dict[str, Any]
    text: str
    table: Sequence[Sequence[Any]]

    def write_table(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [as_plain_text(cell) if isinstance(cell, str) else cell for cell in row]
                for row in self.table
            )


def require_known_labels(corpus: Corpus, card: Card) -> None:
    noun = card.params.task.label_noun
    if not corpus.labelled:
        raise UserError(f"{corpus.name} has no labels. Put each of the {noun} in a sub-folder.")
    if unknown := sorted(set(corpus.label_names) - set(card.labels)):
        raise UserError(
            f"{corpus.name} has {noun} that the model was not trained on: {some_of(unknown)}. "
            f"It knows {some_of(card.labels)}."
        )
