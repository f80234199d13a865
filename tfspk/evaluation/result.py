"""What a measurement gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfspk.artifacts.card import Card
from tfspk.base.errors import UserError, some_of
from tfspk.corpus import Corpus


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


def require_known_labels(corpus: Corpus, card: Card) -> None:
    noun = card.params.task.label_noun
    if not corpus.labelled:
        raise UserError(f"{corpus.name} has no labels. Put each of the {noun} in a sub-folder.")
    if unknown := sorted(set(corpus.label_names) - set(card.labels)):
        raise UserError(
            f"{corpus.name} has {noun} that the model was not trained on: {some_of(unknown)}. "
            f"It knows {some_of(card.labels)}."
        )
