"""Keeps the weights that a run's calibration was fitted on, which more training would delete."""

import logging
import shutil
from contextlib import suppress
from dataclasses import replace

from tfspk.artifacts.card import Card
from tfspk.artifacts.fingerprint import digest_of, fingerprint_of
from tfspk.artifacts.stored import CHECKPOINTS
from tfspk.base.errors import UserError
from tfspk.base.files import make_private_folder
from tfspk.config import Params
from tfspk.restoring.weights import CHECKPOINT_FOLDERS, checkpoints_in, read_checkpoint
from tfspk.training.checkpoints import copy_checkpoint, prefixes_at
from tfspk.training.run_folder import RunFolder
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.calibration.storage import CALIBRATION

log = logging.getLogger(__name__)


class CalibratedWeights:
    """A calibration holds only a fingerprint, so its checkpoint is found by trying them all."""

    def __init__(self, folder: RunFolder, params: Params) -> None:
        self._folder, self._params = folder, params
        self._fingerprint: str | None = None
        self._found: tuple[str, str] | None = None  # The checkpoint, and how a user loads it.

    def keep(self) -> None:
        """Copies a new calibration's checkpoint aside. Call it before saving a checkpoint."""
        fingerprint = None
        with suppress(UserError):  # There is no calibration, or none that could be used.
            fingerprint = Calibration.read(self._folder.path / CALIBRATION).fingerprint
        if fingerprint in (None, self._fingerprint):
            return
        self._fingerprint, self._found = fingerprint, None
        match = self._find_checkpoint()
        if match is None:
            return
        checkpoint, node = match
        if checkpoint.isdecimal():
            run = self._keep_step(int(checkpoint))
        else:
            run = self._keep_average(int(checkpoint.partition(":")[2]))
        usage = f"{run} with `checkpoint={checkpoint}`"
        if node != self._params.embedding.node:
            usage += f" and `node={node}`"
        self._found = checkpoint, usage
        log.info("The calibrated weights are kept: %s.", usage)

    def warn_if_outdated(self, best_step: int) -> None:
        """Says how to use the calibration, if it is not that of the run's best checkpoint."""
        if self._found is not None and self._found[0] != str(best_step):
            log.warning(
                "The run's calibration belongs to earlier weights than its best. To go on using "
                "those, load %s. To use the best, calibrate again.",
                self._found[1],
            )

    def _find_checkpoint(self) -> tuple[str, str] | None:
        """The checkpoint and the embedding node that have the calibration's fingerprint."""
        folder, params = self._folder.checkpoints, self._params
        steps = dict.fromkeys(str(step) for step, _ in checkpoints_in(folder))
        counts = range(2, len(checkpoints_in(folder, "recent")) + 1)
        for checkpoint in [*steps, *(f"average:{count}" for count in counts)]:
            try:
                digest = digest_of(read_checkpoint(folder, checkpoint)[0])
            except UserError:
                continue
            for node in params.embedding.nodes:
                at_node = replace(params, embedding=replace(params.embedding, node=node))
                if fingerprint_of(at_node, digest) == self._fingerprint:
                    return checkpoint, node
        return None

    def _keep_step(self, step: int) -> str:
        folder = self._folder.checkpoints
        if step not in dict(checkpoints_in(folder, "calibrated")):
            copy_checkpoint(prefixes_at(folder, step)[0], folder / CHECKPOINT_FOLDERS["calibrated"])
        return self._folder.location

    def _keep_average(self, count: int) -> str:
        """`average:N` means a run's newest checkpoints, so these become a run of their own."""
        newest = checkpoints_in(self._folder.checkpoints, "recent")[:count]
        name = f"calibrated-{newest[-1][0]}-{newest[0][0]}"
        target = self._folder.path / name
        make_private_folder(target)
        for _, prefix in newest:
            copy_checkpoint(prefix, target / CHECKPOINTS)
        Card.read(self._folder.path).write(target)
        shutil.copy(self._folder.path / CALIBRATION, target)
        return f"{self._folder.location}/{name}"
