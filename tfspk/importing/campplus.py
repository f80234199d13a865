"""CAM++. WeSpeaker and 3D-Speaker give its tensors the same names, and feed it other features."""

import math
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.importing import wespeaker
from tfspk.importing.catalogue import FrontendName
from tfspk.importing.checkpoint import Checkpoint
from tfspk.importing.mapping import Converted, WeightMap

_BLOCKS = 3
# WeSpeaker's embedding size. It also republishes 3D-Speaker's model of size 192 with a config.yaml.
_WESPEAKER_SIZE = 512


def convert(
    checkpoint: Checkpoint, config: Path | None, frontend: FrontendName | None
) -> Converted:
    mapping = WeightMap(checkpoint, "CAM++")
    size = mapping.size("xvector.dense.linear.weight")
    settings = wespeaker.read_config(checkpoint.path, config, needed=False)
    if frontend is None and (not settings.nodes or size != _WESPEAKER_SIZE):
        raise UserError(
            f"{checkpoint.path} is a CAM++, and its files do not say whose features it was trained "
            "on. The wrong ones would cost accuracy, and nothing would show it.",
            "Give `frontend=wespeaker` for a model that WeSpeaker trained, or "
            "`frontend=3d-speaker` for one from 3D-Speaker, ModelScope or FunASR, even if "
            "WeSpeaker packed it.",
            path=checkpoint.path,
            code="invalid_argument",
        )
    settings.section("model_args").require(pooling_func="TSTP", config_str="batchnorm-relu")
    fbank, described = wespeaker.fbank_of(settings, frontend)

    head, channels = mapping.size("head.conv1.weight"), mapping.size("xvector.tdnn.linear.weight")
    growth = mapping.size("xvector.block1.tdnnd1.cam_layer.linear_local.weight")
    layers = [
        mapping.count(f"xvector.block{number}.tdnnd{{}}.linear1.weight", start=1)
        for number in range(1, _BLOCKS + 1)
    ]
    _move_head(mapping, head)
    inputs = head * math.ceil(fbank["num_mel_bins"] / 8)
    mapping.linear("xvector.tdnn.linear", "encoder/stem/conv", channels, inputs, 5, bias=False)
    mapping.norm("xvector.tdnn.nonlinear.batchnorm", "encoder/stem/bn", channels)
    width = channels
    for number, count in enumerate(layers, start=1):
        theirs, ours = f"xvector.block{number}", f"encoder/block{number}"
        for layer in range(1, count + 1):
            _move_layer(mapping, f"{theirs}.tdnnd{layer}", f"{ours}/layer{layer}", width, growth)
            width += growth
        transit = f"xvector.transit{number}"
        mapping.norm(f"{transit}.nonlinear.batchnorm", f"{ours}/bn", width)
        mapping.linear(f"{transit}.linear", f"{ours}/transition", width // 2, width, 1, bias=False)
        width //= 2
    mapping.norm("xvector.out_nonlinear.batchnorm", "encoder/bn", width)
    mapping.linear(
        "xvector.dense.linear", "embedding/dense1/linear", size, 2 * width, 1, bias=False
    )
    mapping.norm("xvector.dense.nonlinear.batchnorm", "embedding/dense1/bn", size, affine=False)
    shape = {"head_channels": head, "channels": channels, "growth": growth, "layers": layers}
    sections = {
        "frontend": fbank,
        "encoder": {"type": "campplus", **shape},
        "pooling": {"type": "statistics", "unbiased": True},
        "embedding": {"size": size, "bias": False, "output_norm": True, "affine_norm": False},
    }
    return mapping.finish(sections, described, ignored=("projection.",))


def _move_head(mapping: WeightMap, width: int) -> None:
    mapping.unit("head.conv1", "head.bn1", "encoder/head/first", width, 1, 3, 3, bias=False)
    for block in range(4):
        theirs, ours = f"head.layer{block // 2 + 1}.{block % 2}", f"encoder/head/block{block + 1}"
        wespeaker.move_basic_block(mapping, theirs, ours, width, width, projects=block % 2 == 0)
    mapping.unit("head.conv2", "head.bn2", "encoder/head/last", width, width, 3, 3, bias=False)


def _move_layer(mapping: WeightMap, theirs: str, ours: str, width: int, growth: int) -> None:
    bottleneck, gate = 4 * growth, f"{theirs}.cam_layer"
    mapping.norm(f"{theirs}.nonlinear1.batchnorm", f"{ours}/input_bn", width)
    mapping.linear(f"{theirs}.linear1", f"{ours}/bottleneck", bottleneck, width, 1, bias=False)
    mapping.norm(f"{theirs}.nonlinear2.batchnorm", f"{ours}/bn", bottleneck)
    mapping.linear(f"{gate}.linear_local", f"{ours}/conv", growth, bottleneck, 3, bias=False)
    mapping.linear(f"{gate}.linear1", f"{ours}/gate/squeeze", bottleneck // 2, bottleneck, 1)
    mapping.linear(f"{gate}.linear2", f"{ours}/gate/excite", growth, bottleneck // 2, 1)
