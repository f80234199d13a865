"""Models by name: each is imported once, into a cache. Finding one there imports nothing heavy."""

import difflib
import os
from pathlib import Path

from tfspk.artifacts.card import PARAMS
from tfspk.artifacts.stored import EXPORT_CARD
from tfspk.base.errors import UserError
from tfspk.base.remote import url_of
from tfspk.importing.catalogue import NAMES, hub_id_of


def locate(model: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """The folder of a model given by name or hub id, fetched if need be. A path stays as it is."""
    text = os.fspath(model)
    if url_of(text) or Path(text).exists():
        return model
    if (hub_id := hub_id_of(text)) is None:
        if near := difflib.get_close_matches(text.lower(), NAMES, n=1, cutoff=0.7):
            raise UserError(
                f"{text} is neither a tfspk run nor an export: there is no such file or folder. "
                f"Did you mean the published model '{near[0]}'? tfspk-models lists them."
            )
        return model
    if not is_cached(hub_id):
        from tfspk.importing.importer import import_once  # Late: a cached model needs none of it.

        import_once(hub_id)
    return cache_entry(hub_id)


def cache_folder() -> Path:
    general = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("TFSPK_CACHE") or general / "tfspk").expanduser()


def cache_entry(hub_id: str) -> Path:
    return cache_folder() / "models" / hub_id.lower().replace("/", "--")


def is_cached(hub_id: str) -> bool:
    """An entry takes its place whole, and only once it has been checked."""
    return (cache_entry(hub_id) / EXPORT_CARD / PARAMS).is_file()
