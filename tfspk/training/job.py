"""The door to training. All that can be is checked here, before TensorFlow is started."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError
from tfspk.base.files import check_writable
from tfspk.base.remote import url_of
from tfspk.base.terminal import show_logs
from tfspk.config import Params, load_params, recipe_name
from tfspk.config.loading import Overrides
from tfspk.framework import start_tensorflow
from tfspk.training.data import DataSources, GivenData, open_data
from tfspk.training.distributed.cluster import Cluster, Devices, roll_call
from tfspk.training.initial_model import InitialModel, open_initial_model
from tfspk.training.memory import naming_oversized_keys, require_room_for_a_batch
from tfspk.training.origin import require_same_origin
from tfspk.training.run_folder import RunFolder, open_run
from tfspk.training.schedule import EpochFigures, Schedule

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)

PathOrUrl = str | PathLike[str]
Recipe = PathOrUrl | Mapping[str, Any]


@dataclass(frozen=True)
class TrainedRun:
    """A run that has ended. It can stand for its folder, as in `tfspk.load(run)`.

    Attributes:
        location: The run folder, on a disk or in an object store.
        history: The lines of history.jsonl.
        best: The validation figures of the best checkpoint, with its `step`.
    """

    location: str
    history: list[dict[str, Any]]
    best: EpochFigures

    @property
    def path(self) -> Path:
        return Path(self.location)

    def __fspath__(self) -> str:
        return self.location

    def keras_model(self, checkpoint: str | int | None = None) -> "keras.Model":
        """The network with the weights of the best checkpoint, or of another."""
        start_tensorflow()

        from tfspk.restoring.networks import restore_task
        from tfspk.restoring.weights import read_weights

        stored = StoredModel.open(self.location, checkpoint)
        return restore_task(stored.card, *read_weights(stored)).model


def train(
    params: Recipe,
    data: GivenData | Sequence[PathOrUrl] | None = None,
    *,
    valid: GivenData | None = None,
    trials: PathOrUrl | None = None,
    run: PathOrUrl | None = None,
    overrides: Overrides = (),
    case: str | None = None,
    replicas: int | None = None,
    gpus: Sequence[int] | None = None,
    restart: bool = False,
    init_from: PathOrUrl | None = None,
    checkpoint: str | int | None = None,
    weights: Sequence[float] | None = None,
    same_names: Literal["merge", "separate"] | None = None,
    allow_commands: bool = False,
    data_service: str | None = None,
    profile: bool = False,
    sample_rate: int | None = None,
    teacher: PathOrUrl | None = None,
) -> TrainedRun:
    """Trains or resumes a run, as `tfspk-train` does with the flags of the same names.

    Args:
        params: A recipe's name, a parameter file, or its content.
        data: One corpus or several, or (clip, speaker) pairs. None is the demo corpus. To resume
            a run exactly, give the pairs in the same order.
        valid: A corpus or pairs. By default it is held out of `data`.
        overrides: `{"train.max_epochs": 3}` or `["train.max_epochs=3"]`.
        init_from: The model whose weights a new run starts from, at its `checkpoint`.
        sample_rate: In Hz, of the arrays among the pairs, if it is not the recipe's.
        teacher: The model that the recipe `distill` learns from.
    """
    show_logs()
    sources = DataSources.of(
        data, valid, trials, weights, same_names, allow_commands, data_service, sample_rate, teacher
    )
    devices = Devices(replicas, gpus, Cluster.from_environment())
    initial = open_initial_model(init_from, checkpoint)
    job = plan(params, overrides, case, sources, initial, devices, run, restart)
    if devices.cluster.is_chief:
        check_writable(job.folder.path)
    with naming_oversized_keys(job.params):
        with roll_call(devices.cluster):
            opened = open_data(job.params, sources)
            require_room_for_a_batch(opened, devices.cluster.size)
            start_tensorflow()

            from tfspk.training import trainer
            from tfspk.training.distributed.strategy import claim_devices

            claim_devices(devices)
        return trainer.train(job, opened, profile)


def resolve_params(
    params: Recipe,
    data: Sequence[PathOrUrl] | None = None,
    *,
    run: PathOrUrl | None = None,
    overrides: Overrides = (),
    case: str | None = None,
    replicas: int | None = None,
    gpus: Sequence[int] | None = None,
    restart: bool = False,
    init_from: PathOrUrl | None = None,
    checkpoint: str | int | None = None,
    **_: Any,
) -> Params:
    """What `train` would use, given the same arguments. No data is read, and no object store."""
    sources, initial = DataSources.of(data), open_initial_model(init_from, checkpoint)
    devices = Devices(replicas, gpus, Cluster.from_environment())
    if run is not None and url_of(run):
        run, restart = None, True
    found = plan(params, overrides, case, sources, initial, devices, run, restart).params
    if sources.is_demo:
        log.info("With no `data`, these are the parameters for the demo corpus, with its limits.")
    return found


@dataclass(frozen=True)
class Job:
    """What was asked, checked as far as it can be without the data.

    Attributes:
        earlier: The card of the run to resume, if there is one.
        initial: The model whose weights a new run starts from.
    """

    params: Params
    folder: RunFolder
    earlier: Card | None
    initial: InitialModel | None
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
    """Reads the run, if it exists, and changes nothing."""
    recipe = fspath(recipe) if isinstance(recipe, PathLike) else recipe
    location = fspath(run or f"runs/{recipe_name(recipe, case)}{'-demo' * sources.is_demo}")
    folder, earlier = RunFolder(location), None
    if devices.cluster.is_chief:  # No other worker looks at the run.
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
    Schedule(params)  # Reads a file of rates.
    return Job(params, folder, earlier, None if earlier else initial, devices, restart)


def params_of_a_new_run(
    recipe: Recipe,
    overrides: Overrides,
    case: str | None,
    sources: DataSources,
    initial: InitialModel | None,
) -> Params:
    """They may take their network from the initial model."""
    recipe = fspath(recipe) if isinstance(recipe, PathLike) else recipe
    network = initial.card.params if initial and initial.card else None
    params = load_params(recipe, overrides, sources.is_demo, network, case=case)
    init = params.init
    if (not initial and (init.skip or init.freeze)) or (not network and init.same_network):
        raise UserError(
            "These parameters fine-tune a model (see their section init). Name it in `init_from`."
        )
    if all(rank >= 1 for rank in params.low_rank.values()):
        return sources.applied_to(params)
    start_tensorflow()  # Only the weights can say what rank a share comes to.

    from tfspk.training.fine_tuning import with_whole_ranks

    return sources.applied_to(with_whole_ranks(params, initial))


def require_even_shares(params: Params, replicas: int) -> None:
    train = params.train
    if train.batch_size % (replicas * train.accumulate):
        parts = f" in {train.accumulate} parts each" if train.accumulate > 1 else ""
        raise UserError(
            f"train.batch_size is {train.batch_size}, which {replicas} replicas cannot share "
            f"evenly{parts}. Make it a multiple of {replicas * train.accumulate}."
        )
