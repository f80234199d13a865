"""C2AE's flat `parameter.yaml`. An absent key has the value that C2AE ships."""

from collections.abc import Mapping
from typing import Any

from tfspk.config.originals.translation import Translation
from tfspk.config.schema import Count, require

PROJECT = "C2AE"

_COPIED = {
    "epochs": ("train.max_epochs", 200),
    "learning_rate": ("optimizer.learning_rate", 0.01),
    "mels": ("frontend.n_mels", 128),
    "max_fpr": ("task.max_fpr", 0.1),
}
FLAGS = {"dataDir": "--data", "checkpoint": "--run", "log": "--run"}
_SIGNATURE = ("trainNum", "frameNums", "dataDir", "mels")
KEYS = frozenset([*_COPIED, *FLAGS, *_SIGNATURE, "batch_size", "model_name"])


def recognises(content: Mapping[str, Any]) -> bool:
    return any(key in content for key in _SIGNATURE)


def translate(file: Translation) -> None:
    file.refuse_unknown(KEYS)
    file.start_from("c2ae", optimizer="adam", schedule="step")
    file.put_all("schedule", {"factor": 0.94, "every_epochs": 1})
    file.copy_or_default(_COPIED)
    for new_key in ("data.min_frames", "data.max_frames"):
        file.put(new_key, file.read("frameNums", Count, 313), "frameNums")
    clips, batch = file.read("trainNum", Count, 1000), file.read("batch_size", Count, 32)
    require(clips >= batch, "trainNum", f"is {clips}, less than one batch of {batch}.", "Raise it.")
    file.put_all("train", {"batch_size": batch, "steps_per_epoch": clips // batch})
