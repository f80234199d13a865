"""The flags of SeNoT-Net's and ATReSN-Net's scripts as a flat file, with their defaults."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from tfspk.config.data import Valid
from tfspk.config.originals.translation import Translation
from tfspk.config.schema import BelowOne, Count, NonNegative, ParamError, Positive

PROJECT = "SeNoT-Net or ATReSN-Net"

# The neighbour module, and whether blocks are pre-activated. ATReSN-Net's names have the prefix.
_MODELS = {
    f"{prefix}{blocks}_{module}_128_80": (module, blocks == "preact18")
    for prefix, module in [("", "senot"), ("", "atresn"), ("c2d_", "atresn")]
    for blocks in ("resnet18", "preact18")
}
_RATE_AND_DECAY = {"senot": (0.01, 0.0), "atresn": (0.002, 1e-4)}
_CLIP_FRAMES = 469  # Ten seconds.
_LOWEST_RATE = 1e-5

_COPIED = {
    "freqbins": ("frontend.n_mels", 128),
    "sn": ("encoder.neighbours", 4),
    "max_epoch": ("train.max_epochs", 251),
    "batch_size": ("train.batch_size", 32),
    "decay_rate": ("schedule.factor", 0.1),
}
FLAGS = {
    "data": "--data",
    "log_dir": "--run",
    "model_path": "--init-from",
    "gpu": "--replicas",
    "fcn": "tfspk-evaluate --views",
}
_SIGNATURE = """
    num_segs freqbins timebins sn pool_t decay_step reset_lr freeze_bn symmetric_flip_labels
    command_file fcn dump_dir
"""
_OTHER_KEYS = """
    model num_classes learning_rate optimizer momentum weight_decay num_threads debug mixup
    mixup_alpha
"""
KEYS = frozenset([*_COPIED, *FLAGS, *_SIGNATURE.split(), *_OTHER_KEYS.split()])


def recognises(content: Mapping[str, Any]) -> bool:
    names_its_model = re.search("senot|atresn", str(content.get("model")), re.IGNORECASE)
    return bool(names_its_model) or any(key in content for key in _SIGNATURE.split())


def translate(file: Translation) -> None:
    file.refuse_unknown(KEYS)
    module, pre_activation = file.choose("model", _MODELS, "resnet18_senot_128_80")
    file.start_from(module, optimizer="sgd", schedule="step")
    file.put_all("encoder", {"neighbour_module": module, "pre_activation": pre_activation})
    file.copy_or_default(_COPIED)
    _segments(file)
    _optimizer(file, *_RATE_AND_DECAY[module])
    epochs = file.read("decay_step", Count, 40)
    file.put("schedule.every_epochs", epochs)
    file.put("train.norm_momentum_rise", {"start": 0.5, "factor": 0.5, "every_epochs": epochs})
    file.put("init.keep_step", not file.read("reset_lr", bool))
    if file.read("freeze_bn", bool):
        file.put_all("init", {"keep_statistics": True, "freeze": ["/gamma", "/beta"]})
    mixes = file.read("mixup", bool)
    file.put("augment.mixup_alpha", file.read("mixup_alpha", NonNegative, 0.4) if mixes else 0.0)
    file.put("augment.reversed_labels", _label_pairs(file), "symmetric_flip_labels")


def _segments(file: Translation) -> None:
    """The original stores a clip as its segments in a row, so no crop may be shorter than that."""
    segments, frames = file.read("num_segs", Count, 8), file.read("timebins", Count, 80)
    file.put("encoder.segments", segments, "num_segs")
    file.put("encoder.segment_frames", frames, "timebins")
    file.put("data.min_frames", max(_CLIP_FRAMES, frames))
    file.put("data.max_frames", max(_CLIP_FRAMES, segments * frames), "timebins")
    file.put("valid.max_frames", max(Valid.max_frames, segments * frames))


def _optimizer(file: Translation, usual_rate: float, usual_decay: float) -> None:
    rate = file.read("learning_rate", Positive, usual_rate)
    file.put("optimizer.learning_rate", rate)
    file.put("schedule.min_learning_rate", min(rate, _LOWEST_RATE))
    # Both projects add s/2 * sum(w^2) to the loss, so the scale is not halved.
    file.put("optimizer.weight_decay", _unless_none(file, "weight_decay", NonNegative, usual_decay))
    if file.read("optimizer", Literal["momentum", "adam"]) == "adam":
        file.put("optimizer.type", "adam")
    else:
        momentum = file.read("momentum", BelowOne, 0.9)
        file.put_all("optimizer", {"momentum": momentum, "nesterov": momentum > 0})


def _label_pairs(file: Translation) -> list[list[int]]:
    key = "symmetric_flip_labels"
    text = _unless_none(file, key, str, "")
    found = [re.fullmatch(r"\s*(\d{1,9})\s*:\s*(\d{1,9})\s*", pair) for pair in text.split(",")]
    if text and not all(found):
        problem = f"is '{text[:80]}', but must be pairs of class numbers, as in '0:1,4:7'."
        raise ParamError(key, problem)
    pairs = [[int(pair[1]), int(pair[2])] for pair in found if pair]
    partners: dict[int, int] = {}
    for own, other in [*pairs, *(pair[::-1] for pair in pairs)]:
        first = partners.setdefault(own, other)
        if first != other:
            raise ParamError(key, f"pairs class {own} with both {first} and {other}.", "Keep one.")
    return pairs


def _unless_none(file: Translation, key: str, kind: Any, default: Any) -> Any:
    """Reads a key for which null, or None as the scripts' logs spell it, means 0 or ""."""
    if key in file.old and file.old[key] in (None, "None"):
        file.read(key, str | None)
        return type(default)()
    return file.read(key, kind, default)
