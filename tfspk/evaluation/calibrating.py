"""Fits a model's calibration, stores it with the model, and decides when it applies."""

from __future__ import annotations

import logging
import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfspk.artifacts.calibration import ModelCalibration
from tfspk.artifacts.card import CALIBRATION
from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError
from tfspk.evaluation.verification import CorpusTrials
from tfspk.runtime.inputs import open_inputs
from tfspk.scoring.calibration import fit_calibration
from tfspk.scoring.trials import read_trials

if TYPE_CHECKING:
    from tfspk.runtime.embedder import Embedder

log = logging.getLogger(__name__)

# Half of the drawn trials are impostors, so this many times 1 / rate gives 100 false accepts.
_DRAWN_FOR_A_RATE, _FEWEST_DRAWN, _MOST_DRAWN = 200, 100_000, 4_000_000


def require_served_node(stored: StoredModel, node: str | None) -> None:
    """A calibration at another node would never apply to what an export serves."""
    if stored.is_export and node not in (None, stored.card.params.embedding.node):
        raise UserError(
            f"{stored.location} serves the node '{stored.card.params.embedding.node}', so that is "
            f"the one to calibrate. Drop --node, or export with --node {node} first."
        )


def calibration_trials(
    stored: StoredModel, data: str | Path, trials: Path | None, rate: float, allow_commands: bool
) -> CorpusTrials:
    """All that can be checked before the network is loaded."""
    if not 0 < rate < 1:
        raise UserError(f"--far is {rate:g}. Give a fraction, such as 0.01 for 1%.")
    listed = None if trials is None else read_trials(trials)
    if listed is not None and listed.is_target is None:
        raise UserError(f"{trials} has no labels. Write lines such as '1 enrol test'.")
    count = max(_FEWEST_DRAWN, math.ceil(min(_DRAWN_FOR_A_RATE / rate, _MOST_DRAWN)))
    corpus = open_inputs(data, stored.card, allow_commands)
    return CorpusTrials.choose(corpus, stored.card, listed, most_drawn=count)


def calibrate(
    stored: StoredModel,
    embedder: Embedder,
    chosen: CorpusTrials,
    rate: float,
    quality: Sequence[str],
) -> ModelCalibration:
    """Fits, then replaces the stored calibration in one step: a failure leaves the earlier one."""
    embedded, trials, facts = chosen.embed(embedder)
    fitted = fit_calibration(
        embedded, trials, rate, quality=quality, facts=facts, where=chosen.embedded_name
    )
    log.info("Fitted on %s trials among %s clips.", f"{len(trials):,}", f"{len(trials.ids):,}")
    calibration = ModelCalibration(embedder.card.fingerprint, fitted, embedder.vad)
    with stored.editing_card() as folder:
        calibration.write(folder / CALIBRATION)
    return calibration


def calibrate_command(stored: StoredModel, node: str | None) -> str:
    flags = {"--checkpoint": stored.checkpoint, "--node": node}
    given = [word for flag, value in flags.items() if value for word in (flag, str(value))]
    return shlex.join(["tfspk-calibrate", stored.location, "DATA", *given])
