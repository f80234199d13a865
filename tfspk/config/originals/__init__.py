"""Translates other projects' parameter files. Nothing outside this package knows their keys."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from tfspk.base.errors import UserError
from tfspk.config.originals import tf_kaldi
from tfspk.config.originals.translation import Translation
from tfspk.config.params import Params

# For each project: whether a file is one of its own, and what fills in the translation.
TRANSLATORS: dict[
    str, tuple[Callable[[Mapping[str, Any]], bool], Callable[[Translation], None]]
] = {
    "tf-kaldi-speaker": (tf_kaldi.recognises, tf_kaldi.translate),
}


def translate(content: dict[str, Any], where: str) -> dict[str, Any]:
    """A parameter file's content in tfspk's sections. `where` names the file in messages."""
    if any(isinstance(content.get(section.name), Mapping) for section in fields(Params)):
        return content  # An old key among tfspk's sections is a slip, and is reported as one.
    for project, (recognises, fill) in TRANSLATORS.items():
        if recognises(content):
            translation = Translation(content, project, where)
            try:
                fill(translation)
                return translation.finish()
            except UserError as error:
                raise UserError(f"{where}: {error}") from None
    return content
