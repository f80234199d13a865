"""Picks the runtime for a stored model. TensorFlow is started only for one that needs it."""

from functools import cache
from types import ModuleType

from tfspk.artifacts.cache import damaged_cache
from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError
from tfspk.embedding.embedder import Embedder
from tfspk.embedding.runtimes import LIGHT_NETWORKS, CachedNetwork
from tfspk.framework import start_tensorflow


def open_embedder(stored: StoredModel, node: str | None = None, views: int = 1) -> Embedder:
    """An export's graph gives one node for one view. For any other, Keras runs its weights."""
    if views > 1 or stored.light_graph is None or stored.card_at(node) != stored.card:
        return tensorflow_networks().embedder_for(stored, node, views)
    kind, path = stored.light_graph
    if stored.file_kind is not None:
        return Embedder(stored.card, LIGHT_NETWORKS[kind](path, stored.card))
    try:
        light = LIGHT_NETWORKS[kind](path, stored.card)
    except UserError as error:
        if error.__cause__ is None:  # The runtime is missing, and has not seen the file.
            raise
        raise damaged_cache(stored.path, f"{path.name} cannot be loaded") from error
    from_weights = cache(lambda: tensorflow_networks().embedder_for(stored).network)
    return Embedder(stored.card, CachedNetwork(light, from_weights))


def tensorflow_networks() -> ModuleType:
    """The module `networks`, which may be imported only once TensorFlow has been started."""
    start_tensorflow()
    from tfspk.restoring import networks

    return networks
