"""Tiny random checkpoints under the peers' names, made without PyTorch."""

import numpy as np

HYPERPARAMS = """\
n_mels: 10
seed: !apply:torch.manual_seed [1]
compute_features: !new:speechbrain.lobes.features.Fbank
    n_mels: !ref <n_mels>
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    norm_type: sentence
    std_norm: False
embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    input_size: !ref <n_mels>
    channels: [6, 6, 8]
    kernel_sizes: [5, 3, 1]
    dilations: [1, 2, 1]
    res2net_scale: 3
    se_channels: 4
    attention_channels: 5
    lin_neurons: 7
label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder
"""
WESPEAKER_CONFIG = """\
model_args: {feat_dim: 12, pooling_func: TSTP, two_emb_layer: false}
dataset_args:
  resample_rate: 8000
  fbank_args: {num_mel_bins: 12, frame_shift: 10, frame_length: 20, dither: 1.0}
"""


class _Tensors(dict):
    def linear(self, name, *shape, bias=True):
        self._add(f"{name}.weight", -0.5, shape)
        if bias:
            self._add(f"{name}.bias", -0.5, shape[:1])

    def norm(self, name, width):
        for part in ("weight", "bias", "running_mean", "running_var"):
            self._add(f"{name}.{part}", 0.5 if part in ("weight", "running_var") else -0.5, width)

    def _add(self, name, low, shape):
        self[name] = np.float32(np.random.default_rng(len(self)).uniform(low, low + 1, shape))


def ecapa_tensors():
    tensors = _Tensors()
    units = {
        "blocks.0": (6, 10, 5),
        "blocks.1.tdnn1": (6, 6, 1),
        "blocks.1.res2net_block.blocks.0": (2, 2, 3),
        "blocks.1.res2net_block.blocks.1": (2, 2, 3),
        "blocks.1.tdnn2": (6, 6, 1),
        "mfa": (8, 6, 1),
        "asp.tdnn": (5, 24, 1),
    }
    for name, shape in units.items():
        tensors.linear(f"{name}.conv.conv", *shape)
        tensors.norm(f"{name}.norm.norm", shape[0])
    tensors.linear("blocks.1.se_block.conv1.conv", 4, 6, 1)
    tensors.linear("blocks.1.se_block.conv2.conv", 6, 4, 1)
    tensors.linear("asp.conv.conv", 8, 5, 1)
    tensors.norm("asp_bn.norm", 16)
    tensors.linear("fc.conv", 7, 16, 1)
    return tensors


def resnet_tensors(prefix=""):
    tensors = _Tensors()

    def unit(conv, norm, width, inputs, size=3):
        tensors.linear(prefix + conv, width, inputs, size, size, bias=False)
        tensors.norm(prefix + norm, width)

    unit("conv1", "bn1", 2, 1)
    for block, inputs, width in [
        ("layer1.0", 2, 2),
        ("layer2.0", 2, 4),
        ("layer2.1", 4, 4),
        ("layer3.0", 4, 8),
        ("layer4.0", 8, 16),
    ]:
        unit(f"{block}.conv1", f"{block}.bn1", width, inputs)
        unit(f"{block}.conv2", f"{block}.bn2", width, width)
        if inputs != width:
            unit(f"{block}.shortcut.0", f"{block}.shortcut.1", width, inputs, 1)
    tensors.linear(f"{prefix}seg_1", 5, 64)
    return tensors
