"""The flags of spknet, SeNoT-Net and ATReSN-Net, and C2AE's parameter.yaml, translated."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.config.translated import holds, logged
from tfspk import UserError
from tfspk.config import load_params

# Every key of each project, with its default.
SPKNET = yaml.safe_load("""{
    lists_dir: list, save_dir: exp/spknet, data_dir: data/spknet, input_size: 129, output_size: 129,
    model_type: LSTM, rnn_size: 128, rnn_num_layers: 2, embedding_option: 1, keep_prob: 0.8,
    batch_size: 32, learning_rate: 0.001, max_grad_norm: 5.0, min_epochs: 30, max_epochs: 50,
    halving_factor: 0.5, start_halving_impr: 0.003, end_halving_impr: 0.01, num_threads: 12,
    resume_training: 'False'
}""")
C2AE = yaml.safe_load(r"""{
    batch_size: 32, learning_rate: 0.01, epochs: 200, trainNum: 1000, frameNums: 313, mels: 128,
    dataDir: 'E:\fan\train', checkpoint: ./checkpoint, log: ./log, model_name: c2ae.ckpt,
    max_fpr: 0.1
}""")
SENOT = yaml.safe_load("""{
    gpu: '0,1', model: resnet18_senot_128_80, model_path: null, log_dir: log, data: '', num_segs: 8,
    freqbins: 128, timebins: 80, num_classes: 10, sn: 4, max_epoch: 251, batch_size: 32,
    learning_rate: 0.01, optimizer: momentum, momentum: 0.9, weight_decay: null, decay_step: 40,
    decay_rate: 0.1, num_threads: 64, reset_lr: false, freeze_bn: false,
    symmetric_flip_labels: null, debug: false, command_file: null, pool_t: 1, mixup: false,
    mixup_alpha: 0.4, fcn: 0, dump_dir: dump
}""")
ATRESN = {"model": "c2d_resnet18_atresn_128_80"}

CASES = {
    "spknet": (
        SPKNET,
        {
            "task": {"type": "tag", "per_frame": False},
            "frontend": {"sample_rate": 8000, "n_fft": 256, "hop_length": 128},
            "encoder": {"units": 128, "layers": 2, "dropout": 0.2, "peepholes": True},
            "pooling.type": "last",
            "objective.type": "sigmoid",
            "optimizer": {"type": "adam", "learning_rate": 1e-3, "clip_norm": 5},
            "schedule": {"factor": 0.5, "halve_below": 0.003, "stop_below": 0.01, "min_epochs": 30},
            "train": {"batch_size": 32, "max_epochs": 50},
        },
    ),
    "spknet's recipe": (
        SPKNET | {"rnn_size": 64, "embedding_option": 0, "halving_factor": 0.7},
        {"encoder.units": 64, "task.per_frame": True, "schedule.factor": 0.7},
    ),
    "spknet's BLSTM": (
        {"model_type": "Blstm", "embedding_option": 2, "keep_prob": 1, "rnn_num_layers": 3},
        {"encoder": {"bidirectional": True, "peepholes": False, "dropout": 0, "layers": 3}}
        | {"pooling.type": "mean", "task.per_frame": False, "schedule.stop_below": 0.001},
    ),
    "C2AE": (
        C2AE,
        {
            "task": {"type": "anomaly", "max_fpr": 0.1},
            "data": {"min_frames": 313, "max_frames": 313},
            "frontend": {"n_fft": 1024, "hop_length": 512, "n_mels": 128},
            "objective": {"match_probability": 0.75, "non_match_target": 5},
            "optimizer": {"type": "adam", "learning_rate": 0.01},
            "schedule": {"type": "step", "factor": 0.94, "every_epochs": 1},
            "train": {"batch_size": 32, "steps_per_epoch": 31, "max_epochs": 200},
        },
    ),
    "C2AE changed": (
        {"trainNum": 70, "batch_size": 8, "frameNums": 50, "mels": 64, "epochs": 3, "max_fpr": 0.2},
        {"train": {"steps_per_epoch": 8, "batch_size": 8, "max_epochs": 3}, "task.max_fpr": 0.2}
        | {"data": {"min_frames": 50, "max_frames": 50}, "frontend.n_mels": 64},
    ),
    "SeNoT": (
        SENOT,
        {
            "task.type": "classify",
            "frontend": {"sample_rate": 48000, "n_mels": 128},
            "encoder": {"segments": 8, "segment_frames": 80, "neighbours": 4}
            | {"neighbour_module": "senot", "pre_activation": False},
            "optimizer": {"type": "sgd", "learning_rate": 0.01, "momentum": 0.9, "nesterov": True}
            | {"weight_decay": 0},
            "schedule": {"factor": 0.1, "every_epochs": 40, "min_learning_rate": 1e-5},
            "train": {"batch_size": 32, "max_epochs": 251, "norm_momentum": 0.99},
            "train.norm_momentum_rise": {"start": 0.5, "factor": 0.5, "every_epochs": 40},
            "augment": {"mixup_alpha": 0, "reversed_labels": [], "swap_channels_probability": 0.5},
            "init": {"keep_step": True, "keep_statistics": False, "freeze": []},
        },
    ),
    "ATReSN": (
        ATRESN,
        {"encoder": {"neighbour_module": "atresn", "neighbours": 4}}
        | {"optimizer": {"learning_rate": 0.002, "weight_decay": 1e-4}},
    ),
    "no decay": (ATRESN | {"weight_decay": "None"}, {"optimizer.weight_decay": 0}),
    "pre-activation": (
        {"model": "preact18_senot_128_80", "sn": 6, "freqbins": 40, "weight_decay": 0.01},
        {"encoder": {"pre_activation": True, "neighbours": 6}, "frontend.n_mels": 40}
        | {"optimizer.weight_decay": 0.01},
    ),
    "16 segments are not cut": (
        {"num_segs": 16, "timebins": 90},
        {"encoder": {"segments": 16, "segment_frames": 90}, "valid.max_frames": 1440},
    ),
    "decay": (
        {"decay_step": 7, "decay_rate": 0.5, "learning_rate": 1e-6, "momentum": 0},
        {"schedule": {"every_epochs": 7, "factor": 0.5, "min_learning_rate": 1e-6}}
        | {"train.norm_momentum_rise.every_epochs": 7, "optimizer.nesterov": False},
    ),
    "Adam ignores momentum": (
        SENOT | {"optimizer": "adam", "momentum": 0.5},
        {"optimizer": {"type": "adam", "momentum": 0.9, "nesterov": False}},
    ),
    "fine-tuning": (
        {"reset_lr": True, "freeze_bn": True},
        {"init": {"keep_step": False, "keep_statistics": True, "freeze": ["/gamma", "/beta"]}},
    ),
    "augmentation": (
        {"mixup": True, "symmetric_flip_labels": "0:1, 4:7,2:2"},
        {"augment": {"mixup_alpha": 0.4, "reversed_labels": [[0, 1], [4, 7], [2, 2]]}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_keys_are_translated(case):
    old, expected = CASES[case]
    holds(load_params(old), expected)


@pytest.mark.parametrize(
    ("full", "kept"), [(SPKNET, "end_halving_impr"), (C2AE, "mels"), (SENOT, "sn")]
)
def test_an_absent_key_has_the_projects_default(full, kept):
    assert load_params({kept: full[kept]}) == load_params(full)


@pytest.mark.parametrize(
    ("old", "idle"),
    [
        (
            SPKNET,
            "lists_dir (use --data), save_dir (use --run), data_dir, input_size, output_size, "
            "num_threads, resume_training",
        ),
        (C2AE, "dataDir (use --data), checkpoint (use --run), log (use --run), model_name"),
        (
            SENOT,
            "gpu (use --replicas), model_path (use --init-from), log_dir (use --run), "
            "data (use --data), num_classes, num_threads, debug, command_file, pool_t, "
            "mixup_alpha, fcn (use tfspk-evaluate --views), dump_dir",
        ),
    ],
    ids=["spknet", "C2AE", "SeNoT"],
)
def test_keys_with_no_effect_are_listed_in_one_line(old, idle):
    (line,) = logged(old)
    assert line.endswith(f"no effect here: {idle}.")


@pytest.mark.parametrize(
    ("old", "message"),
    [
        (SPKNET | {"rnn_sise": 1}, "rnn_sise is not a key of spknet. Did you mean 'rnn_size'"),
        ({"model_type": "GRU"}, 'model_type is "GRU", but must be one of: lstm, blstm'),
        ({"keep_prob": 0}, "keep_prob is 0, but must be above 0"),
        ({"embedding_option": 3}, "embedding_option is 3, but must be one of"),
        ({"halving_factor": 2}, "halving_factor is 2, but"),
        (C2AE | {"trainnum": 1}, "trainnum is not a key of C2AE. Did you mean 'trainNum'"),
        ({"trainNum": 10}, "trainNum is 10, less than one batch of 32"),
        ({"frameNums": 2}, "frameNums is 2, but this encoder needs"),
        (SENOT | {"data_dir": "x"}, "data_dir is not a key of SeNoT-Net"),
        ({"model": "resnet18_senot"}, "model is .* Did you mean 'resnet18_senot_128_80'"),
        (SENOT | {"optimizer": "sgd"}, "optimizer is .*one of: momentum, adam"),
        (SENOT | {"mixup": "False"}, "mixup is .*must be true or false"),
        ({"num_segs": 1}, "num_segs is 1, but neighbours lie in other segments"),
        ({"sn": 0}, "sn is 0, but must be 1 or more"),
        ({"symmetric_flip_labels": "0:1,bus:tram"}, "symmetric_flip_labels .*class numbers"),
        ({"symmetric_flip_labels": "0:1,2:1"}, "symmetric_flip_labels pairs class 1 with both"),
    ],
)
def test_errors_name_the_old_key(old, message):
    with pytest.raises(UserError, match=f"^parameters: {message}"):
        load_params(old)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"batch_size": 8}, "Did you mean 'train.batch_size'"),
        ({"max_epoch": 8}, "max_epoch is not a key"),
        ({"loss_func": "softmax", "train": {}}, "loss_func is not a key"),
        ({"extends": "lstm", "rnn_size": 8}, "rnn_size is not a key"),
        ({"train": {"lr": 0.1}}, "train.lr is not a key"),
        ({"data": {"train": {"batch_size": 8}}}, "data.train is not a key"),
    ],
)
def test_a_slip_in_tfspks_own_file_is_not_taken_for_another_project(content, message):
    with pytest.raises(UserError, match=message):
        load_params(content)


def test_a_flat_file_can_be_extended_and_ignores_a_recipes_namesake(tmp_path):
    (tmp_path / "parameter.yaml").write_text(yaml.safe_dump(C2AE))
    (tmp_path / "c2ae.json").write_text(json.dumps({"extends": "parameter", "seed": 3}))
    assert load_params(tmp_path / "c2ae.json") == load_params(C2AE, ["seed=3"])


@given(st.permutations(range(10)), st.integers(1, 5))
def test_any_label_pairs_survive_yaml(tmp_path, classes, count):
    pairs = tuple(zip(classes[:count], classes[5:], strict=False))
    text = ",".join(f"{own}:{other}" for own, other in pairs)
    (tmp_path / "flags.yaml").write_text(f"symmetric_flip_labels: {text}")
    assert load_params(tmp_path / "flags.yaml").augment.reversed_labels == pairs
