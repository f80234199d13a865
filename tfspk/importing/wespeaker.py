"""WeSpeaker's settings, its ECAPA-TDNN, and its ResNets, which pyannote.audio republishes."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError
from tfspk.config.schema import Count, Positive
from tfspk.importing.catalogue import FrontendName
from tfspk.importing.checkpoint import Checkpoint
from tfspk.importing.config_table import ConfigTable, config_beside, missing_config
from tfspk.importing.mapping import Converted, WeightMap

_RESNET = "WeSpeaker's ResNet"
_STAGES, _ECAPA_BLOCKS, _ECAPA_GROUPS = 4, 3, 8
# Both are Kaldi's filter banks. The scale matters where the logarithm's floor is reached.
_FRONTENDS = {
    "wespeaker": ("hamming", 32768.0, "Hamming window, samples times 32768"),
    "3d-speaker": ("povey", 1.0, "Povey window, samples from -1 to 1"),
}


def read_config(checkpoint: Path, config: Path | None, needed: bool) -> ConfigTable:
    """WeSpeaker's config.yaml. If there is none, an empty table gives the published settings."""
    found = config or config_beside(checkpoint, "config.yaml")
    if found is None and needed:
        advice = ", or give `frontend=wespeaker` for the features of WeSpeaker's published models"
        raise missing_config(checkpoint, "config.yaml", advice)
    settings = ConfigTable("", {}) if found is None else ConfigTable.read(found)
    if "model_args" in settings.nodes:
        return settings
    if needed or config:
        raise settings.error("model_args", "is missing.", "Give WeSpeaker's config.yaml.")
    return ConfigTable("", {})  # FunASR has a file of that name too.


def fbank_of(settings: ConfigTable, frontend: FrontendName | None) -> tuple[dict[str, Any], str]:
    """The `frontend` section for WeSpeaker's settings, and a description of it."""
    data = settings.section("dataset_args")
    data.require(frontend="fbank", cmvn=True)
    data.section("cmvn_args").require(norm_mean=True, norm_var=False)
    rate = data.get("resample_rate", Count, 16000)
    return _fbank(data.section("fbank_args"), rate, frontend or "wespeaker")


def convert_resnet(
    checkpoint: Checkpoint, config: Path | None, frontend: FrontendName | None
) -> Converted:
    settings = read_config(checkpoint.path, config, needed=frontend is None)
    settings.section("model_args").require(pooling_func="TSTP", two_emb_layer=False)
    return _convert_resnet(WeightMap(checkpoint, _RESNET), *fbank_of(settings, frontend))


def convert_pyannote(checkpoint: Checkpoint) -> Converted:
    where = f"{checkpoint.path}'s hyper_parameters"
    stated = ConfigTable.from_text(checkpoint.hyper_parameters, where)
    stated.require(
        num_channels=1,
        use_energy=False,
        round_to_power_of_two=True,
        snip_edges=True,
        fbank_centering_span=None,
    )
    fbank = _fbank(stated, stated.get("sample_rate", Count, 16000), "wespeaker")
    return _convert_resnet(WeightMap(checkpoint, _RESNET, "resnet."), *fbank)


def convert_ecapa(
    checkpoint: Checkpoint, config: Path | None, frontend: FrontendName | None
) -> Converted:
    settings = read_config(checkpoint.path, config, needed=frontend is None)
    settings.section("model_args").require(pooling_func="ASTP")
    fbank, described = fbank_of(settings, frontend)
    mapping = WeightMap(checkpoint, "WeSpeaker's ECAPA-TDNN")
    channels, wide = mapping.size("layer1.conv.weight"), mapping.size("conv.weight")
    size, hidden = mapping.size("linear.weight"), mapping.size("pool.linear1.weight")
    squeezed = mapping.size("layer2.se_res2block.3.linear1.weight")
    has_context = mapping.size("pool.linear1.weight", 1) != wide
    has_norm = mapping.has("bn2.weight")
    mapping.unit("layer1.conv", "layer1.bn", "encoder/stem", channels, fbank["num_mel_bins"], 5)
    for number in range(1, _ECAPA_BLOCKS + 1):
        theirs = f"layer{number + 1}.se_res2block"
        _move_ecapa_block(mapping, theirs, f"encoder/block{number}", channels, squeezed)
    mapping.linear("conv", "encoder/aggregate", wide, _ECAPA_BLOCKS * channels, 1)
    mapping.attention("pool.linear1", "pool.linear2", wide, hidden, has_context)
    mapping.norm("bn", "embedding/bn", 2 * wide)
    mapping.linear("linear", "embedding/dense1/linear", size, 2 * wide)
    if has_norm:
        mapping.norm("bn2", "embedding/dense1/bn", size)
    widths = {"channels": channels, "output_channels": wide, "squeeze_channels": squeezed}
    attention = {"bottleneck": hidden, "global_context": has_context, "unbiased_context": True}
    sections = {
        "frontend": fbank,
        "encoder": {"type": "ecapa", **widths},
        "pooling": {"type": "attentive", **attention},
        "embedding": {"size": size, "input_norm": True, "output_norm": has_norm},
    }
    return mapping.finish(sections, described, ignored=("projection.",))


def move_basic_block(
    mapping: WeightMap, theirs: str, ours: str, width: int, inputs: int, projects: bool
) -> None:
    unit = partial(mapping.unit, bias=False)
    unit(f"{theirs}.conv1", f"{theirs}.bn1", f"{ours}/first", width, inputs, 3, 3)
    unit(f"{theirs}.conv2", f"{theirs}.bn2", f"{ours}/second", width, width, 3, 3)
    if projects:
        shortcut = f"{theirs}.shortcut"
        unit(f"{shortcut}.0", f"{shortcut}.1", f"{ours}/shortcut", width, inputs, 1, 1)


def _fbank(stated: ConfigTable, rate: int, frontend: FrontendName) -> tuple[dict[str, Any], str]:
    window, scale, words = _FRONTENDS[frontend]
    stated.require(window_type=window)
    section = {
        "type": "fbank",
        "sample_rate": rate,
        "window_type": window,
        "sample_scale": scale,
        "num_mel_bins": stated.get("num_mel_bins", Count, 80),
        "frame_length": stated.get("frame_length", Positive, 25),
        "frame_shift": stated.get("frame_shift", Positive, 10),
    }
    return section, f"{frontend} ({section['num_mel_bins']} Kaldi filter banks, {words})"


def _convert_resnet(mapping: WeightMap, fbank: dict[str, Any], described: str) -> Converted:
    if mapping.has("layer1.0.conv3.weight"):
        cause = f"{mapping.path} has bottleneck blocks, as ResNet50 and deeper do."
        remedy = "tfspk imports ResNet18 and ResNet34."
        raise UserError(cause, remedy, path=mapping.path, code="unsupported")
    channels, size = mapping.size("conv1.weight"), mapping.size("seg_1.weight")
    blocks = [mapping.count(f"layer{stage + 1}.{{}}.conv1.weight") for stage in range(_STAGES)]
    mapping.unit("conv1", "bn1", "encoder/stem", channels, 1, 3, 3, bias=False)
    inputs = channels
    for stage, depth in enumerate(blocks):
        width = channels * 2**stage
        for block in range(depth):
            theirs, ours = f"layer{stage + 1}.{block}", f"encoder/stage{stage + 1}_block{block + 1}"
            move_basic_block(mapping, theirs, ours, width, inputs, projects=inputs != width)
            inputs = width
    bins = math.ceil(fbank["num_mel_bins"] / 2 ** (_STAGES - 1))
    mapping.linear("seg_1", "embedding/dense1/linear", size, 2 * bins * width)
    sections = {
        "frontend": fbank,
        "encoder": {"type": "resnet", "channels": channels, "blocks": blocks},
        "pooling": {"type": "statistics", "unbiased": True},
        "embedding": {"size": size},
    }
    return mapping.finish(sections, described, ignored=("projection.",))


def _move_ecapa_block(
    mapping: WeightMap, theirs: str, ours: str, width: int, squeezed: int
) -> None:
    mapping.unit(f"{theirs}.0.conv", f"{theirs}.0.bn", f"{ours}/before", width, width, 1)
    mapping.unit(f"{theirs}.2.conv", f"{theirs}.2.bn", f"{ours}/after", width, width, 1)
    chain, group = f"{theirs}.1", width // _ECAPA_GROUPS
    for i in range(_ECAPA_GROUPS - 1):
        conv, norm = f"{chain}.convs.{i}", f"{chain}.bns.{i}"
        mapping.unit(conv, norm, f"{ours}/group{i + 1}", group, group, 3)
    mapping.linear(f"{theirs}.3.linear1", f"{ours}/gate/squeeze", squeezed, width)
    mapping.linear(f"{theirs}.3.linear2", f"{ours}/gate/excite", width, squeezed)
