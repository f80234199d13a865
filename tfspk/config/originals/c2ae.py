"""C2AE's flat `parameter.yaml`. An absent key has the value that C2AE ships."""

from collections.abc import Mapping
from typing import Any

from tfspk.config.originals.translation import Translation
from tfspk.config.schema import Count, require

_COPIED = {
    "batch_size": "train.batch_size",
    "epochs": "train.max_epochs",
    "learning_rate": "optimizer.learning_rate",
    "mels": "frontend.n_mels",
    "max_fpr": "task.max_fpr",
}
_DEFAULTS = {"batch_size": 32, "epochs": 200, "learning_rate": 0.01, "mels": 128, "max_fpr": 0.1}
_FLAGS = {"dataDir": "--data", "checkpoint": "--run", "log": "--run", "model_name": "--run"}
_SIGNATURE = ("trainNum", "frameNums", "dataDir", "mels")
KEYS = frozenset([*_COPIED, *_FLAGS, *_SIGNATURE])


def recognises(content: Mapping[str, Any]) -> bool:
    return any(key in content for key in _SIGNATURE)


def translate(file: Translation) -> None:
    file.refuse_unknown(KEYS)
    file.put("extends", "c2ae")
    file.copy(_COPIED, _DEFAULTS)
    file.refer_to_flags(_FLAGS)
    for new_key in ("data.min_frames", "data.max_frames"):
        file.put(new_key, file.read("frameNums", Count, 313), "frameNums")
    clips = file.read("trainNum", Count, 1000)
    batch = file.read("batch_size", Count, _DEFAULTS["batch_size"])
    require(clips >= batch, "trainNum", f"is {clips}, less than one batch of {batch}. Raise it.")
    file.put("train.steps_per_epoch", clips // batch)
