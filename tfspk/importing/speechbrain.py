"""SpeechBrain's ECAPA-TDNN. Missing settings have the defaults of SpeechBrain's classes."""

from pathlib import Path
from typing import Any

import numpy as np

from tfspk.config.schema import Count, NonNegative, Positive
from tfspk.importing.checkpoint import Checkpoint
from tfspk.importing.config_table import ConfigTable, config_beside, missing_config
from tfspk.importing.mapping import Converted, WeightMap

_FIXED_IN_FBANK = {
    "deltas": False,
    "context": False,
    "requires_grad": False,
    "filter_shape": "triangular",
}
_READ_IN_FBANK = ("sample_rate", "n_fft", "win_length", "hop_length", "n_mels", "f_min", "f_max")
_UNUSED_IN_FBANK = ("left_frames", "right_frames", "param_change_factor", "param_rand_factor")


def convert(checkpoint: Checkpoint, config: Path | None) -> Converted:
    if (found := config or config_beside(checkpoint.path, "hyperparams.yaml")) is None:
        raise missing_config(checkpoint.path, "hyperparams.yaml")
    settings = ConfigTable.read(found)
    model = _module(settings, "embedding_model", "lobes.models.ECAPA_TDNN.ECAPA_TDNN")
    sections = {
        "frontend": _frontend(settings),
        "features": _features(settings),
        "encoder": _encoder(model),
        "pooling": {
            "type": "attentive",
            "bottleneck": model.get("attention_channels", Count, 128),
            "global_context": model.get("global_context", bool, True),
            "hidden_norm": True,
            "variance_floor": 1e-12,
        },
        "embedding": {"size": model.get("lin_neurons", Count, 192), "input_norm": True},
    }
    mapping = WeightMap(checkpoint, "SpeechBrain's ECAPA-TDNN")
    encoder, size = sections["encoder"], sections["embedding"]["size"]
    channels, wide = encoder["channels"], encoder["output_channels"]
    bands = sections["frontend"]["n_mels"]
    _move_unit(mapping, "blocks.0", "encoder/stem", channels, bands, 5)
    blocks = len(encoder["dilations"])
    for number in range(1, blocks + 1):
        _move_block(mapping, f"blocks.{number}", f"encoder/block{number}", encoder)
    mapping.linear("mfa.conv.conv", "encoder/aggregate", wide, blocks * channels, 1)
    mapping.norm("mfa.norm.norm", "encoder/bn", wide)
    hidden, context = sections["pooling"]["bottleneck"], sections["pooling"]["global_context"]
    mapping.attention("asp.tdnn.conv.conv", "asp.conv.conv", wide, hidden, context)
    mapping.norm("asp.tdnn.norm.norm", "pooling/bn", hidden)
    mapping.norm("asp_bn.norm", "embedding/bn", 2 * wide)
    mapping.linear("fc.conv", "embedding/dense1/linear", size, 2 * wide, 1)
    return mapping.finish(sections, f"SpeechBrain's ({bands} mel bands, as {found.name} says)")


def _module(settings: ConfigTable, key: str, class_path: str) -> ConfigTable:
    module, wanted = settings.section(key), f"!new:speechbrain.{class_path}"
    if module.tag != wanted:
        found = module.tag or "missing"
        raise settings.error(key, f"is {found}, but tfspk imports only {wanted}.")
    return module


def _frontend(settings: ConfigTable) -> dict[str, Any]:
    fbank = _module(settings, "compute_features", "lobes.features.Fbank")
    fbank.allow_only(*_FIXED_IN_FBANK, *_READ_IN_FBANK, *_UNUSED_IN_FBANK)
    fbank.require(**_FIXED_IN_FBANK)
    rate = fbank.get("sample_rate", Count, 16000)
    if (audio_rate := settings.get("sample_rate", Count, rate)) != rate:
        problem = f"is {audio_rate}, but compute_features works at {rate} Hz."
        raise settings.error("sample_rate", problem, "Make them agree.")
    return {
        "type": "mel",
        "sample_rate": rate,
        "n_fft": fbank.get("n_fft", Count, 400),
        "win_length": round(rate / 1000 * fbank.get("win_length", Positive, 25)),
        "hop_length": round(rate / 1000 * fbank.get("hop_length", Positive, 10)),
        "n_mels": fbank.get("n_mels", Count, 40),
        "fmin": fbank.get("f_min", NonNegative, 0),
        "fmax": fbank.get("f_max", Positive | None, None),
        "window": "hamming",
        "pad_mode": "constant",
        "htk": True,
        "area_norm": False,
        "symmetric_filters": True,
    }


def _features(settings: ConfigTable) -> dict[str, Any]:
    norm = _module(settings, "mean_var_norm", "processing.features.InputNormalization")
    norm.allow_only("norm_type", "mean_norm", "std_norm", "update_until_epoch", "device")
    norm.require(norm_type="sentence", mean_norm=True, std_norm=False)
    if missing := {"norm_type", "std_norm"} - norm.nodes.keys():
        problem = "is missing, and tfspk cannot import SpeechBrain's default for it."
        raise norm.error(min(missing), problem)
    return {"normalize": "utterance"}


def _encoder(model: ConfigTable) -> dict[str, Any]:
    model.allow_only(
        "input_size", "channels", "kernel_sizes", "dilations", "groups", "activation", "dropout",
        "res2net_scale", "se_channels", "attention_channels", "global_context", "lin_neurons",
        "device",
    )  # fmt: skip
    channels = model.get("channels", tuple[Count, ...], (512, 512, 512, 512, 1536))
    dilations = model.get("dilations", tuple[Count, ...], (1, 2, 3, 4, 1))
    if len(channels) < 3 or len(channels) != len(dilations):
        raise model.error("channels", "needs 3 or more values, and as many as dilations.")
    blocks = len(channels) - 2
    model.require(
        channels=[channels[0]] * (blocks + 1) + [channels[-1]],
        kernel_sizes=[5, *([3] * blocks), 1],
        dilations=[1, *dilations[1:]],
        groups=[1] * len(channels),
        activation="!name:torch.nn.ReLU",
    )
    return {
        "type": "ecapa",
        "channels": channels[0],
        "output_channels": channels[-1],
        "dilations": dilations[1:-1],
        "groups": model.get("res2net_scale", Count, 8),
        "squeeze_channels": model.get("se_channels", Count, 128),
        "reflect_padding": True,
        "output_norm": True,
    }


def _move_unit(mapping: WeightMap, theirs: str, ours: str, *shape: int) -> None:
    mapping.unit(f"{theirs}.conv.conv", f"{theirs}.norm.norm", ours, *shape)


def _move_block(mapping: WeightMap, theirs: str, ours: str, encoder: dict[str, Any]) -> None:
    channels, squeezed = encoder["channels"], encoder["squeeze_channels"]
    group = channels // encoder["groups"]
    _move_unit(mapping, f"{theirs}.tdnn1", f"{ours}/before", channels, channels, 1)
    for i in range(encoder["groups"] - 1):
        link = f"{theirs}.res2net_block.blocks.{i}"
        _move_unit(mapping, link, f"{ours}/group{i + 1}", group, group, 3)
    _move_unit(mapping, f"{theirs}.tdnn2", f"{ours}/after", channels, channels, 1)
    mapping.linear(f"{theirs}.se_block.conv1.conv", f"{ours}/gate/squeeze", squeezed, channels, 1)
    mapping.linear(f"{theirs}.se_block.conv2.conv", f"{ours}/gate/excite", channels, squeezed, 1)
    # SpeechBrain passes its first group unchanged and tfspk its last, so the groups move up one.
    axes = {name: -1 for name in mapping.weights if name.startswith(f"{ours}/before/")}
    for name, axis in (axes | {f"{ours}/after/conv/kernel": -2}).items():
        mapping.weights[name] = np.roll(mapping.weights[name], -group, axis)
