"""voice-vector's `default.yaml`, and its `hparams.yaml`, whose named cases each change some keys.

An absent key has the value that voice-vector ships.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError, did_you_mean
from tfspk.config.documents import read_document
from tfspk.config.frontends import SampleRate
from tfspk.config.originals.translation import Translation
from tfspk.config.schema import Count, Positive, require

log = logging.getLogger(__name__)

PROJECT = "voice-vector"
GROUPS = ("signal", "model", "train", "eval", "embed")

_COPIED = {
    "signal.n_fft": ("frontend.n_fft", 512),
    "signal.win_length": ("frontend.win_length", 400),
    "signal.n_mels": ("frontend.n_mels", 80),
    "model.num_banks": ("encoder.banks", 8),
    "model.hidden_units": ("encoder.units", 128),
    "model.num_highway": ("encoder.highways", 2),
    "train.steps_per_epoch": ("train.steps_per_epoch", 100),
    "train.lr": ("optimizer.learning_rate", 5e-5),
}
FLAGS = {"logdir_path": "--run", "train.data_path": "--data", "eval.data_path": "--valid"}
_OTHER_KEYS = """
    signal.sr signal.duration signal.hop_length signal.max_db signal.min_db model.norm_type
    train.batch_size train.num_gpu train.meta_path train.ckpt_prefix eval.batch_size
    embed.batch_size embed.audio_meta_class embed.data_path embed.meta_path embed.meta_field_viz
    embed.num_gpu
"""
KEYS = frozenset([*_COPIED, *FLAGS, *_OTHER_KEYS.split()])
_NORMS = {"ins": "instance", "ln": "layer", "bn": "batch"}


def dotted(content: Mapping[str, Any]) -> dict[str, Any]:
    """The groups' keys as `signal.sr` and so on. A group whose lines are all comments is null."""
    flat: dict[str, Any] = {}
    for name, value in content.items():
        if name in GROUPS and isinstance(value, Mapping | None):
            flat |= {f"{name}.{key}": item for key, item in (value or {}).items()}
        else:
            flat[name] = value
    return flat


def recognises(content: Mapping[str, Any]) -> bool:
    """Keys of `train` do not count, since tfspk has a section of that name too."""
    distinctive = {key for key in KEYS if not key.startswith("train.")}
    return isinstance(content.get("signal"), Mapping) or not distinctive.isdisjoint(dotted(content))


def translate(file: Translation) -> None:
    file.refuse_unknown(KEYS)
    file.start_from("cbhg", optimizer="adam", schedule="constant")
    file.copy_or_default(_COPIED)
    _signal(file)
    _norm(file)
    # Each of its GPUs draws a batch of its own.
    batch = file.read("train.batch_size", Count, 128) * file.read("train.num_gpu", Count, 1)
    file.put("train.batch_size", batch, "train.batch_size")


def _signal(file: Translation) -> None:
    rate, hop = file.read("signal.sr", SampleRate, 16000), file.read("signal.hop_length", Count, 80)
    low, high = file.read("signal.min_db", float, -55), file.read("signal.max_db", float, 35)
    require(low < high, "signal.min_db", f"is {low:g}, but must be below signal.max_db ({high:g}).")
    file.put_all("frontend", {"sample_rate": rate, "hop_length": hop, "db_range": [low, high]})
    frames = round(file.read("signal.duration", Positive, 2) * rate) // hop + 1
    for new_key in ("data.min_frames", "data.max_frames"):
        file.put(new_key, frames, "signal.duration")


def _norm(file: Translation) -> None:
    """The original takes any other value to mean no normalisation, even a misspelt one."""
    name = file.read("model.norm_type", str | None, "ins") or "none"
    if name not in _NORMS and name.lower() != "none":
        problem = "%s: model.norm_type is '%s', not ins, ln or bn, so nothing is normalised."
        log.warning(problem, file.where, name)
    file.put("encoder.norm", _NORMS.get(name, "none"))


def holds_cases(content: Mapping[str, Any]) -> bool:
    cases = (dotted(case) for case in content.values() if isinstance(case, Mapping))
    groups = tuple(f"{group}." for group in GROUPS)
    return any(str(key).startswith((*groups, "logdir_path")) for case in cases for key in case)


def choose_case(
    content: Mapping[str, Any], path: Path, case: str | None
) -> tuple[dict[str, Any], str]:
    """A case's dotted keys merged over the defaults, and their source as messages name it.

    `content` is that of `path`, which may be either of the two files. The other lies beside it.
    """
    defaults: Mapping[str, Any]
    if holds_cases(content):
        cases_path, defaults_path = path, _beside(path, "hparams", "default")
        cases, defaults = content, read_document(defaults_path) if defaults_path else {}
    elif not recognises(content):
        purpose = f"`case={case}` chooses among the cases of voice-vector's hparams.yaml"
        raise _bad_case(f"{purpose}, and {path} holds none.", "Leave out `case`.", path)
    elif found := _beside(path, "default", "hparams"):
        cases_path, defaults_path = found, path
        cases, defaults = read_document(found), content
    else:
        fault = f"{path} holds voice-vector's defaults, and no hparams.yaml lies beside it"
        remedy = "Put the two files in one folder, or leave out `case`."
        raise _bad_case(f"`case={case}`: {fault}.", remedy, path)
    changes = _case_named(case, {str(name): keys for name, keys in cases.items()}, cases_path)
    over = f", over {defaults_path.name}" if defaults_path else ""
    where = f"{cases_path} (case {case}{over})"
    return dotted(defaults) | dotted(changes), where


def _case_named(case: str | None, cases: Mapping[str, Any], path: Path) -> Mapping[str, Any]:
    known = f"Choose from: {', '.join(cases)}."
    if case is None:
        raise _bad_case(f"{path} holds voice-vector's cases, so it needs `case=NAME`.", known, path)
    if case not in cases:
        nearest = did_you_mean(case, cases)
        advice = known if nearest == known else f"{nearest} {known}"
        raise _bad_case(f"{path} has no case '{case}'.", advice, path)
    if not isinstance(cases[case], Mapping | None):
        cause = f"{path}: the case '{case}' must hold groups, such as signal or train."
        raise UserError(cause, path=path, code="malformed_file")
    return cases[case] or {}


def _bad_case(cause: str, remedy: str, path: Path) -> UserError:
    return UserError(cause, remedy, path=path, code="invalid_argument")


def _beside(path: Path, own: str, other: str) -> Path | None:
    """The other file of the pair: my_default.yaml for my_hparams.yaml, or else default.yaml."""
    for name in (path.name.replace(own, other), f"{other}.yaml", f"{other}.yml"):
        with suppress(OSError):  # Such as a name too long for the file system.
            if name != path.name and path.is_file() and (path.parent / name).is_file():
                return path.parent / name
    return None
