"""Works out a training job's parameters and run folder, without reading any data."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from tfspk.artifacts.card import Card
from tfspk.base.errors import UserError
from tfspk.config import Params, load_params, recipe_name
from tfspk.config.loading import Overrides
from tfspk.framework import start_tensorflow
from tfspk.training.data import DataSources
from tfspk.training.distributed.cluster import Devices, require_even_shares
from tfspk.training.initial_model import InitialModel, require_same_origin
from tfspk.training.run_folder import RunFolder, open_run
from tfspk.training.schedule import Schedule

PathOrUrl = str | PathLike[str]
Recipe = PathOrUrl | Mapping[str, Any]


@dataclass(frozen=True)
class Job:
    """What the user asked for, checked as far as it can be without the data."""

    params: Params
    folder: RunFolder
    earlier: Card | None  # The card of the run to resume, if there is one.
    initial: InitialModel | None  # The model whose weights a new run starts from.
    devices: Devices
    restart: bool


def plan(
    recipe: Recipe,
    overrides: Overrides,
    case: str | None,
    sources: DataSources,
    initial: InitialModel | None,
    devices: Devices,
    run: PathOrUrl | None = None,
    restart: bool = False,
) -> Job:
    """Plans a new run, or the resumption of the one in the run folder. Nothing is written."""
    recipe = fspath(recipe) if isinstance(recipe, PathLike) else recipe
    suffix = "-demo" if sources.is_demo else ""
    location = fspath(run or f"runs/{recipe_name(recipe, case)}{suffix}")
    folder, earlier = RunFolder(location), None
    if devices.cluster.is_chief:  # No other worker looks at the run folder.
        folder = open_run(location)
        folder.require_usable()
        earlier = Card.read(folder.path) if folder.has_checkpoints() and not restart else None
    if earlier is None:
        params = params_of_a_new_run(recipe, overrides, case, sources, initial)
    else:
        begun = earlier.params
        params = load_params(recipe, overrides, sources.is_demo, begun, case, begun.edition)
        params = folder.params_to_resume(earlier.params, sources.applied_to(params), overrides)
        if initial is not None:
            require_same_origin(folder, initial)
    require_even_shares(params, (devices.replicas or 1) * devices.cluster.size)
    Schedule(params)  # This checks a file of learning rates, if the schedule names one.
    return Job(params, folder, earlier, None if earlier else initial, devices, restart)


def params_of_a_new_run(
    recipe: Recipe,
    overrides: Overrides,
    case: str | None,
    sources: DataSources,
    initial: InitialModel | None,
) -> Params:
    """Loads the recipe. A fine-tuning recipe takes its network from the initial model."""
    recipe = fspath(recipe) if isinstance(recipe, PathLike) else recipe
    network = initial.card.params if initial and initial.card else None
    params = load_params(recipe, overrides, sources.is_demo, network, case=case)
    init = params.init
    if (not initial and (init.skip or init.freeze)) or (not network and init.same_network):
        cause = "These parameters fine-tune a model (see their section init)."
        raise UserError(cause, "Name it in `init_from`.", code="invalid_argument")
    if any(rank < 1 for rank in params.low_rank.values()):
        start_tensorflow()  # Turning a fraction into a rank needs the trained weights.

        from tfspk.training.fine_tuning import with_whole_ranks

        params = with_whole_ranks(params, initial)
    return sources.applied_to(params)
