"""Translates other projects' parameter files. Nothing outside this package knows their keys.

Each project's module has `PROJECT`, `KEYS`, `FLAGS` (the command-line flag that replaces a key),
`recognises(content)` and `translate(file)`.
"""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from types import ModuleType
from typing import Any

from tfspk.base.errors import UserError
from tfspk.config.originals import c2ae, senot, spknet, tf_kaldi, voice_vector
from tfspk.config.originals.translation import RecipeReader, Translation
from tfspk.config.params import Params

_FLAT_FORMATS = (tf_kaldi, spknet, c2ae, senot)


def translate(
    content: dict[str, Any], path: Path, read_recipe: RecipeReader, case: str | None = None
) -> dict[str, Any]:
    """The content of the parameter file at `path`, in tfspk's sections."""
    # A file with any of tfspk's sections is tfspk's, and another project's key in it is a mistake.
    own = {key.name for key in fields(Params) if isinstance(content.get(key.name), Mapping)}
    own |= content.keys() & {"extends", "format_version"}
    where = str(path)
    translator: ModuleType = voice_vector
    if case is not None or (not own and voice_vector.holds_cases(content)):
        content, where = voice_vector.choose_case(content, path, case)
    elif own <= {"train"} and voice_vector.recognises(content):
        content = voice_vector.dotted(content)
    else:
        likely = [project for project in _FLAT_FORMATS if project.recognises(content)]
        if own or not likely:
            return content
        # One stray key of another project must not hide whose file it is.
        translator = max(likely, key=lambda project: len(project.KEYS & content.keys()))
    translation = Translation(content, translator.PROJECT, where, read_recipe)
    try:
        translator.translate(translation)
        return translation.finish(translator.FLAGS)
    except UserError as error:
        raise error.within(where, path if path.is_file() else None) from None
