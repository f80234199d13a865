"""Models by name: each is imported once, into a cache. Finding one there imports nothing heavy."""

import difflib
import logging
import os
from pathlib import Path

from tfspk.artifacts.cache import cache_entry, damage_in, damaged_cache, is_cached
from tfspk.artifacts.card import PROVENANCE
from tfspk.artifacts.stored import EXPORT_CARD
from tfspk.base.errors import UserError
from tfspk.base.remote import url_of
from tfspk.importing.catalogue import NAMES, hub_id_of, looks_like_hub_id, published_as
from tfspk.verification.calibration.storage import rescue_from_cache

log = logging.getLogger(__name__)


def locate(model: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """The folder of a model given by name or hub id, fetched if need be. A path stays as it is."""
    text = os.fspath(model)
    if url_of(text) or Path(text).exists():
        return model
    if (hub_id := model_id_of(text)) is None:
        if near := difflib.get_close_matches(text.lower(), NAMES, n=1, cutoff=0.7):
            hint = f"Did you mean the published model '{near[0]}'? tfspk-models lists them."
        elif looks_like_hub_id(text) and not Path(text).suffix:
            hint = "For a model on Hugging Face, write hf://OWNER/NAME."
        else:
            return model
        cause = f"{text} is neither a tfspk run nor an export: there is no such file or folder."
        raise UserError(cause, hint, path=text, code="not_found")
    entry = cache_entry(hub_id)
    rescue_from_cache(entry)
    if is_cached(hub_id):
        if (damage := damage_in(entry)) is None:
            return entry
        if not _has_pinned_revision(hub_id):  # A download might bring other weights.
            raise damaged_cache(entry, damage)
        log.warning("The cached model %s is damaged (%s), so it is made again.", entry, damage)
    from tfspk.importing.importer import import_once  # Late: a cached model needs none of it.

    import_once(hub_id)
    return entry


def model_id_of(text: str) -> str | None:
    """Like `hub_id_of`, but a plain OWNER/NAME counts too if that model is in the cache."""
    is_cached_id = looks_like_hub_id(text) and is_cached(text.rstrip("/"))
    return hub_id_of(text) or (text.rstrip("/") if is_cached_id else None)


def _has_pinned_revision(hub_id: str) -> bool:
    known, provenance = published_as(hub_id), cache_entry(hub_id) / EXPORT_CARD / PROVENANCE
    if known is None or not provenance.is_file():
        return False
    return f'"{known.revision}"'.encode() in provenance.read_bytes()  # The JSON may be damaged.
