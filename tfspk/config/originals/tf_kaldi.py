"""The flat JSON of tf-kaldi-speaker and its forks. docs/systems.md lists the differences."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tfspk.config.originals.translation import Translation
from tfspk.config.schema import Count, NonNegative, ParamError, Positive, require

log = logging.getLogger(__name__)

PROJECT = "tf-kaldi-speaker"
FLAGS: dict[str, str] = {}


@dataclass(frozen=True)
class _OriginalNetwork:
    scope: str  # The first part of its variables' names.
    encoder: Mapping[str, Any]
    kernels: tuple[int, ...] = ()  # The kernel sizes of the layers `tdnn1` onwards, if it has them.
    dense: tuple[str, str] = ("tdnn6", "tdnn7")  # The two layers after pooling.
    width: int = 512


_TDNN = {"type": "tdnn", "norm_first": True, "affine_norm": True}
_RESNET = {"type": "resnet", "channels": 64, "blocks": [2] * 4, "time_stride": False}
_NETWORKS = {
    "tdnn": _OriginalNetwork("tdnn", _TDNN, (5, 5, 7, 1, 1)),
    "tdnn_svd": _OriginalNetwork("tdnn_svd", _TDNN | {"channels": 32}, (5, 5, 7, 1, 1)),
    "tdnn_svd6": _OriginalNetwork("tdnn_svd6", _TDNN | {"channels": 32}, (5, 5, 7, 1, 1)),
    "extended_tdnn": _OriginalNetwork(
        "etdnn", _TDNN, (5, 1, 5, 1, 7, 1, 9, 1, 1, 1), ("tdnn12", "tdnn13")
    ),
    "ftdnn": _OriginalNetwork("ftdnn", {"type": "tdnnf"}, width=1024),
    "resnet_18": _OriginalNetwork(
        "resnet_18", _RESNET | {"project_first": True, "dense": [512, 512, 1500]}
    ),
}

# Kaldi's VoxCeleb features, for audio. Stored features are read as they are.
_MFCC = {"type": "mfcc", "num_mel_bins": 30, "num_ceps": 30}
_FBANK = {"type": "fbank", "num_mel_bins": 40}
_USUAL_VALUES: dict[str, dict[str, Any]] = {
    "frontend": {"high_freq": 7600.0, "snip_edges": False, "dither": 1.0},
    "features": {"normalize": "sliding", "window": 300},
    "data": {"sampling": "speakers", "min_frames": 200, "max_frames": 400, "crop_lengths": 5},
    "optimizer": {"learning_rate": 0.01},
    "train": {"norm_momentum": 0.99},
}

_GENERAL = {
    "seed": "seed",
    "random_seed": "seed",
    "selected_dim": "features.selected_dim",
    "min_segment_len": "data.min_frames",
    "max_segment_len": "data.max_frames",
    "num_segments_per_speaker": "data.segments_per_speaker",
    "num_nodes_last_layer": "embedding.size",
    # Both projects add s/2 * sum(w^2) to the loss, so the scale is not halved.
    "weight_l2_regularizer": "optimizer.weight_decay",
    "output_weight_l2_regularizer": "optimizer.objective_weight_decay",
    "batchnorm_momentum": "train.norm_momentum",
    "num_epochs": "train.max_epochs",
    "num_steps_per_epoch": "train.steps_per_epoch",
    "save_summary_steps": "train.summary_steps",
    "save_checkpoints_steps": "train.checkpoint_steps",
    "keep_checkpoint_max": "train.keep_checkpoints",
    "valid_max_iterations": "valid.max_batches",
}
_END2END = {
    "num_valid_speakers_per_batch": "valid.speakers_per_batch",
    "num_valid_segments_per_speaker": "valid.segments_per_speaker",
}
_PATIENCE = {
    "reduce_lr_epochs": "schedule.patience",
    "early_stop_epochs": "schedule.early_stop",
    "min_learning_rate": "schedule.min_learning_rate",
    "lr_start_decay_epoch": "schedule.hold_epochs",
}
_MOMENTUM = {"momentum": "optimizer.momentum", "use_nesterov": "optimizer.nesterov"}
_RESNET_KEYS = {
    "resnet_blocks": "encoder.blocks",
    "resnet_time_stride": "encoder.time_stride",
    "resnet_maxpooling": "encoder.max_pool",
}
_ATTENTION = {
    "att_key_num_nodes": "pooling.key_layers",
    "att_value_num_nodes": "pooling.value_layers",
    "att_num_heads": "pooling.heads",
    "att_split_key": "pooling.split_keys",
    "att_split_value": "pooling.split_values",
    "att_use_scale": "pooling.scale_scores",
    "att_apply_nonlinear": "pooling.output_activation",
    "att_penalty_term": "pooling.penalty",
}
_VLAD = {
    "vlad_key_num_nodes": "pooling.key_layers",
    "vlad_value_num_nodes": "pooling.value_layers",
    "vlad_num_centers": "pooling.centers",
    "vlad_num_ghosts": "pooling.ghosts",
    "vlad_final_l2_norm": "pooling.final_norm",
}
# tfspk's type, the prefix of the old keys, and the keys that carry over.
_POOLINGS = {
    "statistics_pooling": ("statistics", "", {}),
    "self_attention": ("self_attention", "att", _ATTENTION),
    "ghost_vlad": ("ghost_vlad", "vlad", _VLAD),
}


def _margin_keys(prefix: str) -> dict[str, str]:
    lambdas = [f"lambda_{name}" for name in ("min", "base", "gamma", "power")]
    return {f"{prefix}_m": "margin"} | {f"{prefix}_{key}": key for key in lambdas}


_CENTERS = {
    "margin": "margin",
    "target_margin": "target_margin",
    "triplet_topn": "top_k",
    "triplet_center_momentum": "center_momentum",
    "triplet_loss_weight": "triplet_weight",
    "center_loss_weight": "center_weight",
    "between_loss_weight": "between_weight",
}
_LOSSES: dict[str, tuple[str, dict[str, str]]] = {
    "softmax": ("softmax", {}),
    "asoftmax": ("a_softmax", _margin_keys("asoftmax")),
    "additive_margin_softmax": ("am_softmax", _margin_keys("amsoftmax")),
    "additive_angular_margin_softmax": ("aam_softmax", _margin_keys("arcsoftmax")),
    "semihard_triplet_loss": (
        "semihard_triplet",
        {"margin": "margin", "triplet_loss_squared": "squared"},
    ),
    "angular_triplet_loss": ("angular_triplet", {"margin": "margin", "triplet_type": "triplets"}),
    "generalized_angular_triplet_loss": ("generalized_triplet", _CENTERS),
}
_MARGIN_TYPES = {
    name: kind.removesuffix("_softmax") for name, (kind, _) in _LOSSES.items() if "_softmax" in kind
}

_NORM_WEIGHTS = ["gamma", "beta", "moving_mean", "moving_variance"]
_SIGNATURE = ("network_type", "pooling_type", "loss_func", "num_speakers_per_batch")
_OTHER_KEYS = """
    embedding_node last_layer_linear last_layer_no_bn feature_norm feature_scaling_factor
    network_relu_type num_nodes_pooling_layer split mid_channels dimension batch_type
    att_key_input att_value_input att_key_network_type att_value_network_type vlad_key_input
    vlad_value_input aux_loss_func ring_loss_init ring_loss_lambda mhe_lambda loss_type
    triplet_center loss_compute l2_loss_weight optimizer learning_rate clip_gradient
    clip_gradient_norm learning_rate_reduce_factor reduce_lr_gamma noload_var_list noupdate_var_list
    num_parallel_datasets max_queue_size show_training_progress show_training_process num_gpus
    gpu_num gpu_id train_type auto_test_epochs updated Note
"""
_PHONE_KEYS = """
    spk_loss_weight phn_loss_weight spk_loss_type phn_loss_type speaker_dim phone_dim
    spk_last_layer_no_bn spk_last_layer_linear num_shared_layers spk_embedding_node
    phn_embedding_node phone_layer_size phone_kernel_size phone_dilation_size speaker_left_context
    speaker_right_context phone_left_context phone_right_context context_size num_frames_per_utt
"""
KEYS = frozenset(
    [*_SIGNATURE, *_OTHER_KEYS.split(), "Another option"]
    + [*_GENERAL, *_END2END, *_PATIENCE, *_MOMENTUM, *_RESNET_KEYS, *_ATTENTION, *_VLAD]
    + [key for _, keys in _LOSSES.values() for key in keys]
)


def recognises(content: Mapping[str, Any]) -> bool:
    return any(key in content for key in (*_SIGNATURE, "phn_loss_type"))


def translate(file: Translation) -> None:
    for key in _PHONE_KEYS.split():
        require(
            key not in file.old,
            key,
            "belongs to tf-kaldi-speaker's joint speaker and phone training, which tfspk does not "
            "do: it trains on speaker labels alone.",
            "Use one of the speaker-only files.",
        )
    file.refuse_unknown(KEYS | {key for key in file.old if str(key).startswith("?")})
    network = file.choose("network_type", _NETWORKS, "tdnn")
    for section, values in _USUAL_VALUES.items():
        file.put_all(section, values)
    _network(file, network)
    file.copy(_GENERAL)
    _embedding_node(file, network)
    _low_rank(file, network)
    _pooling(file, network)
    _objective(file)
    _batches(file)
    _optimizer(file)
    _schedule(file)
    _fine_tuning(file, network)


def _network(file: Translation, network: _OriginalNetwork) -> None:
    # The original takes any other name for ReLU.
    activations = {"prelu": "prelu", "lrelu": "leaky_relu"}
    activation = activations.get(file.read("network_relu_type", str), "relu")
    file.put_all("encoder", {**network.encoder, "activation": activation})
    file.put_all("frontend", _FBANK if network.scope == "resnet_18" else _MFCC)
    if network.scope == "resnet_18":
        file.copy(_RESNET_KEYS)
    if network.kernels:
        file.put("encoder.kernels", list(network.kernels))
        file.put("encoder.dilations", [1] * len(network.kernels))
        file.copy({"num_nodes_pooling_layer": "encoder.output_channels"})
    if network.scope.startswith("tdnn_svd"):
        log.warning("%s: layer 4 is 32 wide here, like the layers before it, not 512.", file.where)
    layers = {"hidden": [network.width], "size": network.width, "norm_first": True}
    file.put_all("embedding", layers | {"activation": activation})
    file.put("embedding.output_norm", not file.read("last_layer_no_bn", bool))
    file.put("embedding.output_activation", not file.read("last_layer_linear", bool))
    if file.read("feature_norm", bool):
        file.put("embedding.length", file.read("feature_scaling_factor", Positive, 30.0))


def _layers(network: _OriginalNetwork) -> dict[str, str]:
    """tfspk's path for each convolution, dense layer and normalisation, by its old name."""
    paths = {}
    for number, size in enumerate(network.kernels, start=1):
        paths[f"tdnn{number}_{'conv' if size > 1 else 'dense'}"] = f"encoder/layer{number}/conv"
        paths[f"tdnn{number}_bn"] = f"encoder/layer{number}/bn"
    for number, name in enumerate(network.dense, start=1):
        paths[f"{name}_dense"] = f"embedding/dense{number}/linear"
        paths[f"{name}_bn"] = f"embedding/dense{number}/bn"
    return paths


def _endpoints(network: _OriginalNetwork, part: str) -> dict[str, str]:
    """tfspk's taps (`part` "encoder") or nodes ("embedding"), by the old endpoint's name."""
    names: dict[str, str] = {}
    for old, path in _layers(network).items():
        owner, layer, stage = path.split("/")
        if owner == part and stage == "bn":
            names |= {old: f"{layer}_bn", old.replace("_bn", "_relu"): f"{layer}_relu"}
        elif owner == part:
            names[old] = layer
    return names


def _embedding_node(file: Translation, network: _OriginalNetwork) -> None:
    nodes = _endpoints(network, "embedding") | {"pooling": "pooling", "output": "output"}
    activated = file.old.get("att_apply_nonlinear")
    nodes["att_post_relu" if activated else "att_output_before_nonlinear"] = "pooling"
    if network.scope.startswith("tdnn_svd"):
        nodes["tdnn6.5_dense"] = "dense1"
    usual = network.dense[0] + ("_bn" if _is_pytorch_port(file) else "_dense")
    file.put("embedding.node", file.choose("embedding_node", nodes, usual), "embedding_node")


def _low_rank(file: Translation, network: _OriginalNetwork) -> None:
    paths = {old: path for old, path in _layers(network).items() if not old.endswith("_bn")}
    ranks = {paths["tdnn6_dense"]: 32.0} if network.scope == "tdnn_svd6" else {}
    for layer, is_split in file.read("split", Mapping[str, bool], {}).items():
        require(layer in paths, "split", f"names '{layer}'.", f"Choose from: {', '.join(paths)}.")
        if is_split:
            # The fork writes -1 for a rank that it has yet to work out from `dimension`.
            rank = file.read("mid_channels", Mapping[str, float], {}).get(layer, -1)
            if rank <= 0:
                rank = file.read("dimension", Mapping[str, float], {}).get(layer, -1)
                require(0 < rank != 1, "dimension", f"needs a rank or a share below 1 for {layer}.")
            require(rank < 1 or rank.is_integer(), "split", f"needs a whole rank for {layer}.")
            ranks[paths[layer]] = rank
    file.put("low_rank", ranks)


def _pooling(file: Translation, network: _OriginalNetwork) -> None:
    kind, prefix, keys = file.choose("pooling_type", _POOLINGS, "statistics_pooling")
    file.put("pooling.type", kind)
    if kind == "statistics":
        return
    file.put("pooling.key_layers", [])
    file.copy(keys)
    for role in ("key", "value"):
        key = f"{prefix}_{role}_input"
        if key in file.old:
            tap = file.choose(key, _endpoints(network, "encoder"), "")
            file.put(f"pooling.{role}_input", tap, key)
        if kind == "self_attention":
            last = file.read(f"att_{role}_network_type", Literal[0, 1, 2, 3], 0)
            file.put(f"pooling.{role}_activation", ("linear", "relu", "bn_relu", "tanh")[last])


def _objective(file: Translation) -> None:
    kind, keys = file.choose("loss_func", _LOSSES, "softmax")
    file.put("objective.type", kind, "loss_func")
    file.copy({key: f"objective.{new_key}" for key, new_key in keys.items()})
    for key, new_key in keys.items():
        require(new_key != "margin" or key in file.old, key, "is missing: this loss needs it.")
    if kind.endswith("_softmax"):
        file.put("objective.scale", None)  # `feature_norm` fixes it through `embedding.length`.
    if kind.endswith("softmax"):
        extras = file.read("aux_loss_func", tuple[Literal["ring_loss", "mhe_loss"], ...], ())
        if "ring_loss" in extras:
            file.put("objective.ring_weight", file.read("ring_loss_lambda", NonNegative, 0.01))
            file.copy({"ring_loss_init": "objective.ring_radius"})
        if "mhe_loss" in extras:
            file.put("objective.mhe_weight", file.read("mhe_lambda", NonNegative, 0.01))
    elif kind == "semihard_triplet":
        file.put("objective.normalize", False)
    elif kind == "angular_triplet":
        margin_type = file.choose("loss_type", _MARGIN_TYPES, "additive_margin_softmax")
        file.put("objective.margin_type", margin_type)
    else:
        centers = {"learnable": "learned", "average": "average"}
        file.put("objective.centers", file.choose("triplet_center", centers, "learnable"))
        file.read("loss_compute", Literal["raw"])
        file.read("l2_loss_weight", Literal[0])


def _batches(file: Translation) -> None:
    speakers = file.read("num_speakers_per_batch", Count, 64)
    segments = file.read("num_segments_per_speaker", Count, 1)
    file.put("train.batch_size", speakers * segments, "num_speakers_per_batch")
    file.put("valid.max_frames", file.read("max_segment_len", Count, 400), "max_segment_len")
    if file.read("batch_type", Literal["softmax", "end2end"]) == "end2end":
        file.put("valid.batches", "end2end")
        file.copy(_END2END)


def _optimizer(file: Translation) -> None:
    usual = "adam" if _is_pytorch_port(file) else "sgd"
    kind = file.read("optimizer", Literal["sgd", "momentum", "adam"], usual)
    file.put("optimizer.type", "adam" if kind == "adam" else "sgd")
    if kind == "momentum":
        file.copy(_MOMENTUM)
    elif kind == "sgd":
        if file.old.get("momentum"):
            remedy = 'Remove it, or set optimizer to "momentum".'
            raise ParamError("momentum", "is set, but the optimizer is plain sgd.", remedy)
        file.put("optimizer.momentum", 0.0)
    if file.read("clip_gradient", bool):
        file.put("optimizer.clip_norm", file.read("clip_gradient_norm", Positive, 3.0))


def _schedule(file: Translation) -> None:
    if isinstance(file.old.get("learning_rate"), str):
        file.put_all("schedule", {"type": "file", "path": file.read("learning_rate", str)})
        return
    file.copy({"learning_rate": "optimizer.learning_rate"})
    if "reduce_lr_gamma" in file.old:
        file.put_all("schedule", {"type": "step", "every_epochs": 30})
        file.copy({"reduce_lr_gamma": "schedule.factor"})
        file.copy({"reduce_lr_epochs": "schedule.every_epochs"})
        return
    file.put_all("schedule", {"type": "patience", "repeat_every": 2, "min_learning_rate": 1e-5})
    file.copy(_PATIENCE)
    divisor = file.read("learning_rate_reduce_factor", Positive, 2.0)
    file.put("schedule.factor", 1 / divisor, "learning_rate_reduce_factor")


def _is_pytorch_port(file: Translation) -> bool:
    return any(key in file.old for key in ("random_seed", "reduce_lr_gamma", "train_type"))


def _fine_tuning(file: Translation, network: _OriginalNetwork) -> None:
    """The old lists hold substrings of variable names: each becomes the weights that it matched."""
    for key, new_key in [("noload_var_list", "init.skip"), ("noupdate_var_list", "init.freeze")]:
        patterns: list[str] = []
        for substring in file.read(key, tuple[str, ...], ()):
            matched = _matching_weights(file, network, substring)
            if not matched:
                problem = f"holds '{substring}', which names no variable that tfspk can translate."
                remedy = f"Remove it, or name tfspk's weights with --set {new_key}=[...]."
                raise ParamError(key, problem, remedy)
            patterns += filter(None, matched)
        file.put(new_key, list(dict.fromkeys(patterns)))


def _matching_weights(file: Translation, network: _OriginalNetwork, substring: str) -> list[str]:
    """Patterns for the variables whose old names hold `substring`. "" is one that tfspk lacks."""
    scope, loss, patterns = network.scope, file.old.get("loss_func", "softmax"), []
    for layer, path in _layers(network).items():
        if layer == f"{network.dense[1]}_bn" and file.old.get("last_layer_no_bn"):
            path = ""
        weights = _NORM_WEIGHTS if layer.endswith("_bn") else ["kernel", "bias"]
        names = [name for name in weights if substring in f"{scope}/{layer}/{name}"]
        names = [""] if names == weights else names  # One pattern serves for a whole layer.
        patterns += [f"{path}/{name}" if path else "" for name in names]
    has_classes = loss not in ("semihard_triplet_loss", "angular_triplet_loss")
    other_weights = {
        "softmax/output/kernel": "objective/class_vectors" if has_classes else "",
        "softmax/output/bias": "objective/class_biases" if loss == "softmax" else "",
    }
    pooling_scope = {"self_attention": "attention", "ghost_vlad": "vlad"}
    if name := pooling_scope.get(file.old.get("pooling_type", "")):
        other_weights[f"{scope}/{name}/"] = "pooling/"
    if not network.kernels:
        other_weights[f"{scope}/"] = "encoder/"
    return patterns + [ours for old, ours in other_weights.items() if substring in old]
