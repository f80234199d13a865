"""Translates other projects' parameter files. Nothing outside this package knows their keys."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, Protocol

from tfspk.base.errors import UserError
from tfspk.config.originals import c2ae, senot, spknet, tf_kaldi, voice_vector
from tfspk.config.originals.cases import choose_case, holds_cases
from tfspk.config.originals.translation import RecipeReader, Translation
from tfspk.config.params import Params


class Translator(Protocol):
    """One project's module."""

    PROJECT: str
    KEYS: frozenset[str]

    def recognises(self, content: Mapping[str, Any]) -> bool: ...

    def translate(self, file: Translation) -> None: ...


FLAT_FORMATS: tuple[Translator, ...] = (tf_kaldi, spknet, c2ae, senot)


def translate(
    content: dict[str, Any], path: Path, read_recipe: RecipeReader, case: str | None = None
) -> dict[str, Any]:
    """The content of the parameter file at `path`, in tfspk's sections."""
    # An old key among tfspk's own is a slip, and is reported as one.
    own = {each.name for each in fields(Params) if isinstance(content.get(each.name), Mapping)}
    own |= content.keys() & {"extends", "format_version"}
    where = str(path)
    translator: Translator = voice_vector
    if case is not None or (not own and holds_cases(content)):
        content, where = choose_case(content, path, case)
    elif own <= {"train"} and voice_vector.recognises(content):
        content = voice_vector.dotted(content)
    elif not own and (likely := [each for each in FLAT_FORMATS if each.recognises(content)]):
        # One stray key of another project must not hide whose file it is.
        translator = max(likely, key=lambda each: len(each.KEYS & content.keys()))
    else:
        return content
    translation = Translation(content, translator.PROJECT, where, read_recipe)
    try:
        translator.translate(translation)
        return translation.finish()
    except UserError as error:
        raise UserError(f"{where}: {error}") from None
