"""What is said and shown as a run begins and ends."""

import logging
import shlex

from tfspk.config import Params
from tfspk.corpus import Audio, Corpus
from tfspk.exporting.networks import KerasNetwork
from tfspk.models.layers import context
from tfspk.training.assembly import Assembly
from tfspk.training.budget import Budget
from tfspk.training.distributed.strategy import describe
from tfspk.training.run import RunFolder
from tfspk.training.state import TrainerState
from tfspk.training.summaries import Summaries
from tfspk.training.validation import Validation
from tfspk.training.watching import in_words

log = logging.getLogger(__name__)

_FEW_STEPS = 10


def introduce(parts: Assembly, validation: Validation, budget: Budget, folder: RunFolder) -> None:
    data, params = parts.data, parts.data.card.params
    log.info("Training on %s.", _size(data.train, params))
    for corpus, purpose in [(validation.known, "the loss"), (data.compared, "the EER")]:
        if corpus is not None:
            log.info("Validating on %s, for %s.", _size(corpus, params), purpose)
    if not validation.defined["valid_loss"]:
        log.warning("No clips to validate on, so the training loss guides the schedule.")
    log.info(
        "The model has %s weights, and trains on %s.",
        f"{parts.task.model.count_params():,}",
        describe(parts.strategy),
    )
    if params.train.steps_per_epoch is None and budget.steps_per_epoch < _FEW_STEPS:
        log.warning(
            "With so few clips an epoch is only %d step(s), too few to judge progress by. "
            "Add --set train.steps_per_epoch=50.",
            budget.steps_per_epoch,
        )
    if parts.batches.streamed:
        log.info("The data is streamed, so a resumed run sees other batches than an unbroken one.")
    log.info("Watch it with: tensorboard --logdir %s", shlex.quote(folder.location))


def _size(corpus: Corpus, params: Params) -> str:
    hop = 1 if isinstance(corpus.content, Audio) else params.frontend.hop_samples
    minutes = corpus.lengths.sum() * hop / params.frontend.sample_rate / 60
    length = f"{minutes / 60:,.1f} h" if minutes >= 60 else f"{minutes:.1f} min"
    return (
        f"{len(corpus):,} clips of {len(corpus.label_names):,} {params.task.label_noun} ({length})"
    )


def show_model(summaries: Summaries, parts: Assembly, step: int) -> None:
    card = parts.data.card
    summaries.parameters(card.params, step)
    if step > 0:
        return
    with parts.batches.own_errors():
        batch = next(iter(parts.batches.dataset().take(1)))
    with context.using(keys=batch["keys"]):
        features = parts.task.prepare(batch)["inputs"]
    summaries.examples(batch["inputs"], features, card)
    network = KerasNetwork(lambda *inputs: parts.task.model(*inputs).vectors)
    summaries.graph(network.traced(batch["inputs"]).graph)


def conclude(state: TrainerState, budget: Budget) -> None:
    reason, _ = budget.ending(state) or ("", "")
    minutes = state.seconds / 60
    log.info("Finished with epoch %d, after %.1f minutes: %s.", state.epochs, minutes, reason)
    if state.best_step == 0:
        log.warning("No epoch did better than the starting weights, which remain the best.")
        return
    epoch = 1 + sum(line["step"] < state.best_step for line in state.history)
    best = f"Best: epoch {epoch} (step {state.best_step})  {in_words(state.best_figures)}"
    log.info("%s", best.strip())
