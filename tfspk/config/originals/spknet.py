"""The flags of spknet's `run_spknet.py` as a flat file. An absent flag has spknet's default."""

from collections.abc import Mapping
from typing import Any, Literal

from tfspk.config.originals.translation import Translation
from tfspk.config.schema import Factor

PROJECT = "spknet"

_COPIED = {
    "rnn_size": ("encoder.units", 128),
    "rnn_num_layers": ("encoder.layers", 2),
    "batch_size": ("train.batch_size", 32),
    "max_epochs": ("train.max_epochs", 50),
    "learning_rate": ("optimizer.learning_rate", 1e-3),
    "max_grad_norm": ("optimizer.clip_norm", 5.0),
    "min_epochs": ("schedule.min_epochs", 30),
    "halving_factor": ("schedule.factor", 0.5),
    "start_halving_impr": ("schedule.halve_below", 0.003),
    # spknet's default of 0.01 is above the threshold for halving, and would stop a run first.
    "end_halving_impr": ("schedule.stop_below", 0.001),
}
FLAGS = {"lists_dir": "--data", "save_dir": "--run"}
_OTHER_KEYS = """
    model_type embedding_option keep_prob input_size output_size data_dir num_threads
    resume_training
"""
KEYS = frozenset([*_COPIED, *FLAGS, *_OTHER_KEYS.split()])
_COMMON_KEYS = {"batch_size", "learning_rate", "min_epochs", "max_epochs", "num_threads"}


def recognises(content: Mapping[str, Any]) -> bool:
    return not (KEYS - _COMMON_KEYS).isdisjoint(content)


def translate(file: Translation) -> None:
    file.refuse_unknown(KEYS)
    file.start_from("lstm_tagger", optimizer="adam", schedule="accept_reject")
    file.copy_or_default(_COPIED)
    bidirectional = file.read("model_type", Literal["lstm", "blstm"], "lstm") == "blstm"
    file.put_all("encoder", {"bidirectional": bidirectional, "peepholes": not bidirectional})
    file.put("encoder.dropout", round(1 - file.read("keep_prob", Factor, 0.8), 12), "keep_prob")
    option = file.read("embedding_option", Literal[0, 1, 2], 1)
    file.put("task.per_frame", option == 0)
    file.put("pooling", {"type": "last" if option == 1 else "mean"})
