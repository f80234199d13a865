"""tf-kaldi-speaker's parameter files, translated."""

import json

import pytest

from tests.config.translated import holds, logged
from tfspk.base.errors import UserError
from tfspk.config import load_params

BASE = {"network_type": "tdnn", "pooling_type": "statistics_pooling", "loss_func": "softmax"}
PAIRS = {"num_speakers_per_batch": 8, "num_segments_per_speaker": 4}
CENTERS = PAIRS | {"loss_func": "generalized_angular_triplet_loss", "margin": 0.3}


def params(**keys):
    return load_params(BASE | keys)


def test_the_published_files(real_data):
    paths = sorted((real_data / "params-originals").glob("tf-kaldi-speaker_*.json"))
    assert paths
    for path in paths:
        old = json.loads(path.read_text())
        new = load_params(path)
        assert new.optimizer.learning_rate == old["learning_rate"]
        assert new.optimizer.momentum == old.get("momentum", 0)
        assert new.optimizer.weight_decay == old["weight_l2_regularizer"]
        assert new.objective.mhe_weight == old.get("mhe_lambda", 0)
        assert new.data.max_frames == old["max_segment_len"]
        assert (new.encoder.min_frames, new.frontend.width) == (15, 30)
        assert (new.train.batch_size, new.embedding.node) == (64, "dense1")


CASES = {
    "network": (
        {"network_relu_type": "lrelu", "num_nodes_pooling_layer": 900, "num_nodes_last_layer": 64}
        | {"last_layer_no_bn": True, "embedding_node": "tdnn7_relu", "selected_dim": 20},
        {
            "encoder": {"activation": "leaky_relu", "output_channels": 900, "norm_first": True},
            "embedding": {"size": 64, "hidden": [512], "output_norm": False, "node": "dense2_relu"},
            "features": {"selected_dim": 20, "normalize": "sliding"},
        },
    ),
    "margin": (
        {"loss_func": "additive_angular_margin_softmax", "arcsoftmax_m": 0.25, "amsoftmax_m": 0.1}
        | {"arcsoftmax_lambda_base": 1000, "feature_norm": True, "feature_scaling_factor": 20}
        | {"aux_loss_func": ["ring_loss"], "ring_loss_init": 5, "ring_loss_lambda": 0.5},
        {
            "objective": {"type": "aam_softmax", "margin": 0.25, "scale": None, "lambda_base": 1000}
            | {"ring_radius": 5, "ring_weight": 0.5, "mhe_weight": 0},
            "embedding": {"length": 20},
        },
    ),
    "semihard": (
        PAIRS | {"loss_func": "semihard_triplet_loss", "margin": 0.5, "triplet_loss_squared": True},
        {"objective": {"squared": True, "normalize": False}, "train": {"batch_size": 32}},
    ),
    "angular": (
        PAIRS
        | {"loss_func": "angular_triplet_loss", "margin": 2, "loss_type": "asoftmax"}
        | {"triplet_type": "hard", "batch_type": "end2end", "num_valid_speakers_per_batch": 9},
        {
            "objective": {"margin_type": "a", "margin": 2, "triplets": "hard"},
            "valid": {"batches": "end2end", "speakers_per_batch": 9},
        },
    ),
    "centers": (
        CENTERS | {"triplet_center": "average", "triplet_topn": 0, "l2_loss_weight": 0.0},
        {"objective": {"type": "generalized_triplet", "centers": "average", "top_k": 0}},
    ),
    "attention": (
        {"pooling_type": "self_attention", "att_key_input": "tdnn4_relu", "att_num_heads": 5}
        | {"att_key_num_nodes": [10, 20], "att_key_network_type": 2, "att_split_value": False},
        {
            "pooling": {"key_input": "layer4_relu", "key_layers": [10, 20], "heads": 5}
            | {"key_activation": "bn_relu", "value_input": None, "split_values": False}
        },
    ),
    "vlad": (
        {"pooling_type": "ghost_vlad", "vlad_value_input": "tdnn3_conv", "vlad_num_centers": 4},
        {"pooling": {"type": "ghost_vlad", "value_input": "layer3", "centers": 4}},
    ),
    "optimizer": (
        {"optimizer": "momentum", "momentum": 0.8, "use_nesterov": True, "clip_gradient": True}
        | {"weight_l2_regularizer": 0.01, "output_weight_l2_regularizer": 0.001},
        {
            "optimizer": {"type": "sgd", "momentum": 0.8, "nesterov": True, "clip_norm": 3}
            | {"weight_decay": 0.01, "objective_weight_decay": 0.001}
        },
    ),
    "patience": (
        {"reduce_lr_epochs": 3, "learning_rate_reduce_factor": 4, "lr_start_decay_epoch": 7},
        {"schedule": {"patience": 3, "factor": 0.25, "hold_epochs": 7, "min_learning_rate": 1e-5}},
    ),
    "rate file": (
        {"learning_rate": "rates.txt", "reduce_lr_epochs": 3},
        {"schedule": {"type": "file", "path": "rates.txt"}},
    ),
    "extended": (
        {"network_type": "extended_tdnn", "embedding_node": "tdnn12_bn"},
        {"encoder": {"kernels": [5, 1, 5, 1, 7, 1, 9, 1, 1, 1]}, "embedding.node": "dense1_bn"},
    ),
    "resnet": (
        {"network_type": "resnet_18", "resnet_blocks": [1, 2, 3, 4], "resnet_maxpooling": True},
        {"encoder": {"blocks": [1, 2, 3, 4], "max_pool": True}, "frontend.num_mel_bins": 40},
    ),
    "factored": ({"network_type": "ftdnn"}, {"encoder.type": "tdnnf", "embedding.size": 1024}),
    "svd6": (
        {"network_type": "tdnn_svd6", "embedding_node": "tdnn6.5_dense"},
        {"low_rank": {"embedding/dense1/linear": 32}, "embedding.node": "dense1"},
    ),
    "svd": (
        {
            "network_type": "tdnn_svd",
            "split": {"tdnn1_conv": False, "tdnn5_dense": True, "tdnn7_dense": True},
            "mid_channels": {"tdnn5_dense": -1, "tdnn7_dense": 12},
            "dimension": {"tdnn5_dense": 0.8},
        },
        {"low_rank": {"encoder/layer5/conv": 0.8, "embedding/dense2/linear": 12}},
    ),
    "pytorch": (
        {"random_seed": 5, "reduce_lr_gamma": 0.1, "reduce_lr_epochs": 20, "gpu_id": "0"},
        {"seed": 5, "optimizer.type": "adam", "embedding.node": "dense1_bn"}
        | {"schedule": {"type": "step", "factor": 0.1, "every_epochs": 20}},
    ),
    "fine-tuning": (
        {
            "noload_var_list": ["softmax", "tdnn7_dense"],
            "noupdate_var_list": ["tdnn1", "2_bn/beta"],
        },
        {
            "init.skip": [
                "objective/class_vectors",
                "objective/class_biases",
                "embedding/dense2/linear/",
            ],
            "init.freeze": ["encoder/layer1/conv/", "encoder/layer1/bn/", "encoder/layer2/bn/beta"],
        },
    ),
    "no head to skip": (
        PAIRS | {"loss_func": "semihard_triplet_loss", "margin": 1, "noload_var_list": ["softmax"]},
        {"init.skip": []},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_keys_are_translated(case):
    old, expected = CASES[case]
    holds(params(**old), expected)


def test_keys_with_no_effect_are_listed_in_one_line():
    idle = {
        "Note": "",
        "?context_size": "",
        "max_queue_size": 10,
        "att_num_heads": 2,
        "num_gpus": 2,
    }
    (line,) = logged(BASE | {"num_epochs": 3} | idle)
    assert line.endswith(f"no effect here: {', '.join(idle)}.")


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ({"phn_loss_weight": 1}, "phn_loss_weight belongs to .* speaker and phone"),
        ({"num_epoch": 1}, "num_epoch is not a key .* Did you mean 'num_epochs'"),
        ({"num_epochs": 0}, "num_epochs is 0, but must be 1 or more"),
        ({"min_segment_len": 500}, r"min_segment_len is 500, above max_segment_len \(400\)"),
        ({"min_segment_len": 10}, "min_segment_len is 10, but this encoder needs 15"),
        ({"loss_func": "asoftmax"}, "asoftmax_m is missing"),
        ({"loss_func": "asoftmax", "asoftmax_m": 3}, "asoftmax_m is 3, but must be one of"),
        ({"loss_func": "sofmax"}, "loss_func is 'sofmax'.* Did you mean 'softmax'"),
        ({"loss_func": ["softmax"]}, "loss_func is .*must be text"),
        ({"loss_func": "semihard_triplet_loss", "margin": 1}, "num_segments_per_speaker is 1"),
        (CENTERS | {"loss_compute": "softplus"}, "loss_compute is .*raw"),
        ({"momentum": 0.9}, "momentum is set, but the optimizer is plain sgd"),
        ({"learning_rate_reduce_factor": 0.5}, "learning_rate_reduce_factor is 0.5, so"),
        ({"embedding_node": "tdnn7_relu", "last_layer_linear": True}, "embedding_node is"),
        ({"pooling_type": "self_attention", "att_key_input": "tdnn1_relu"}, "att_key_input is"),
        ({"pooling_type": "ghost_vlad", "vlad_key_num_nodes": [0]}, r"vlad_key_num_nodes\[0\] is"),
        ({"split": {"tdnn6_dense": True}}, "dimension needs a rank"),
        ({"noupdate_var_list": ["tdnn9"]}, "noupdate_var_list holds 'tdnn9'"),
    ],
)
def test_errors_name_the_old_key(old, message):
    with pytest.raises(UserError, match=f"^parameters: {message}"):
        params(**old)
