"""WeSpeaker's ResNets of basic blocks, as WeSpeaker and as pyannote.audio store them."""

from itertools import count
from typing import Any

from tfspk.base.errors import UserError
from tfspk.config.schema import Count, Positive
from tfspk.importing.checkpoint import Checkpoint
from tfspk.importing.mapping import Converted, WeightMap
from tfspk.importing.settings import Settings

_NETWORK = "WeSpeaker's ResNet"
_STAGES = 4


def convert(checkpoint: Checkpoint, settings: Settings) -> Converted:
    if "model_args" not in settings.nodes:
        raise settings.error("model_args", "is missing. Give WeSpeaker's config.yaml.")
    settings.section("model_args").require(pooling_func="TSTP", two_emb_layer=False)
    data = settings.section("dataset_args")
    data.require(frontend="fbank", cmvn=True)
    data.section("cmvn_args").require(norm_mean=True, norm_var=False)
    frontend = _fbank(data.section("fbank_args"), data.get("resample_rate", Count, 16000))
    return _convert(WeightMap(checkpoint, _NETWORK), frontend)


def convert_pyannote(checkpoint: Checkpoint, stated: Settings) -> Converted:
    stated.require(
        num_channels=1,
        window_type="hamming",
        use_energy=False,
        round_to_power_of_two=True,
        snip_edges=True,
        fbank_centering_span=None,
    )
    frontend = _fbank(stated, stated.get("sample_rate", Count, 16000))
    return _convert(WeightMap(checkpoint, _NETWORK, "resnet."), frontend)


def _fbank(stated: Settings, rate: int) -> dict[str, Any]:
    return {
        "type": "fbank",
        "sample_rate": rate,
        "window_type": "hamming",
        "num_mel_bins": stated.get("num_mel_bins", Count, 80),
        "frame_length": stated.get("frame_length", Positive, 25),
        "frame_shift": stated.get("frame_shift", Positive, 10),
    }


def _convert(moved: WeightMap, frontend: dict[str, Any]) -> Converted:
    if moved.has("layer1.0.conv3.weight"):
        raise UserError(
            f"{moved.path} has bottleneck blocks, as ResNet50 and deeper do. tfspk imports "
            "ResNet18 and ResNet34."
        )
    channels, size = moved.size("conv1.weight"), moved.size("seg_1.weight")
    blocks = [
        next(i for i in count(1) if not moved.has(f"layer{stage + 1}.{i}.conv1.weight"))
        for stage in range(_STAGES)
    ]
    _move_unit(moved, "conv1", "bn1", "encoder/stem", channels, 1, 3)
    for stage, depth in enumerate(blocks):
        width = channels * 2**stage
        for block in range(depth):
            theirs, ours = f"layer{stage + 1}.{block}", f"encoder/stage{stage + 1}_block{block + 1}"
            _move_block(moved, theirs, ours, width, widens=stage > 0 and block == 0)
    bins = -(-frontend["num_mel_bins"] // 2 ** (_STAGES - 1))
    moved.linear("seg_1", "embedding/dense1/linear", size, 2 * bins * width)
    sections = {
        "frontend": frontend,
        "encoder": {"type": "resnet", "channels": channels, "blocks": blocks},
        "pooling": {"type": "statistics", "unbiased": True},
        "embedding": {"size": size},
    }
    return moved.finish(sections, ignored=("projection.",))


def _move_block(moved: WeightMap, theirs: str, ours: str, width: int, widens: bool) -> None:
    inputs = width // 2 if widens else width
    _move_unit(moved, f"{theirs}.conv1", f"{theirs}.bn1", f"{ours}/first", width, inputs, 3)
    _move_unit(moved, f"{theirs}.conv2", f"{theirs}.bn2", f"{ours}/second", width, width, 3)
    if widens:
        shortcut = f"{theirs}.shortcut"
        _move_unit(moved, f"{shortcut}.0", f"{shortcut}.1", f"{ours}/shortcut", width, inputs, 1)


def _move_unit(
    moved: WeightMap, conv: str, norm: str, ours: str, width: int, inputs: int, size: int
) -> None:
    moved.linear(conv, f"{ours}/conv", width, inputs, size, size, bias=False)
    moved.norm(norm, f"{ours}/bn", width)
