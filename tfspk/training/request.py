"""What the user asked to train, checked as far as it can be without data or TensorFlow."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from tfspk.artifacts.card import Card
from tfspk.base.errors import UserError
from tfspk.config import Params, ParamsSource, load_params, recipe_name
from tfspk.config.loading import Overrides
from tfspk.training.changes import FITTED_TO_THE_DATA, require_same_network
from tfspk.training.distributed.cluster import Devices
from tfspk.training.remote_run import open_run
from tfspk.training.run import RunFolder
from tfspk.training.sources import DataSources
from tfspk.training.start import Start

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """Attributes:
    earlier: The card of the run to resume, if there is one.
    start: The model whose weights a new run starts from.
    """

    params: Params
    sources: DataSources
    folder: RunFolder
    earlier: Card | None
    start: Start | None
    devices: Devices
    restart: bool
    profile: bool


def make_request(
    recipe: ParamsSource,
    overrides: Overrides,
    sources: DataSources,
    run: str | Path | None = None,
    init_from: Start | None = None,
    devices: Devices | None = None,
    restart: bool = False,
    case: str | None = None,
    profile: bool = False,
) -> Request:
    demo, devices = not sources.data, devices or Devices()
    location = run or Path("runs") / (recipe_name(recipe, case) + "-demo" * demo)
    folder, earlier = RunFolder(location), None
    if devices.cluster.is_chief:  # No other worker looks at the run.
        folder = open_run(location)
        folder.require_usable()
        earlier = Card.read(folder.path) if folder.has_checkpoints() and not restart else None
    if earlier is None:
        params = starting_params(recipe, overrides, demo, init_from, case)
    else:
        params = load_params(recipe, overrides, demo, earlier.params, case=case)
        params = _with_ranks_of(earlier.params, params)
        require_same_network(earlier.params, params, folder.location, FITTED_TO_THE_DATA)
        if init_from is not None:
            log.warning(
                "%s exists and is resumed, so --init-from is not used. For a new run, give "
                "another --run, or --restart.",
                folder.location,
            )
    require_even_shares(params, (devices.replicas or 1) * devices.cluster.size)
    return Request(params, sources, folder, earlier, init_from, devices, restart, profile)


def starting_params(
    recipe: ParamsSource, overrides: Overrides, demo: bool, start: Start | None, case: str | None
) -> Params:
    """The parameters of a new run, which may take their network from the model it starts from."""
    network = start.card.params if start and start.card else None
    params = load_params(recipe, overrides, demo, network, case=case)
    init = params.init
    if (start is None and (init.skip or init.freeze)) or (network is None and init.same_network):
        raise UserError("These parameters fine-tune a model (see `init`). Add --init-from MODEL.")
    return params


def require_even_shares(params: Params, replicas: int) -> None:
    train = params.train
    if train.batch_size % (replicas * train.accumulate):
        parts = f" in {train.accumulate} parts each" if train.accumulate > 1 else ""
        raise UserError(
            f"train.batch_size is {train.batch_size}, which {replicas} replicas cannot share "
            f"evenly{parts}. Make it a multiple of {replicas * train.accumulate}."
        )


def _with_ranks_of(earlier: Params, params: Params) -> Params:
    """A share in `low_rank` became a rank when the run began."""
    ranks = {
        layer: earlier.low_rank.get(layer, rank) if rank < 1 else rank
        for layer, rank in params.low_rank.items()
    }
    return replace(params, low_rank=ranks)
