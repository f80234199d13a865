"""From tensors and settings to tfspk's parameters and weights."""

from pathlib import Path

import numpy as np
import pytest

from tests.importing.published import (
    FIXTURES,
    HYPERPARAMS,
    PLAIN_CONFIG,
    WESPEAKER_CONFIG,
    campplus_tensors,
    clips,
    ecapa_tensors,
    resnet_tensors,
    wespeaker_ecapa_tensors,
)
from tfspk.base.errors import UserError
from tfspk.embedding.embedder import pad_together
from tfspk.importing.checkpoint import Checkpoint
from tfspk.importing.importer import as_task, convert

FUNASR_CONFIG = "model: CAMPPlus\nmodel_conf: {embedding_size: 512}\nfrontend: WavFrontend\n"


def converted(folder, tensors, text, frontend=None):
    if text is not None:
        (folder / "model.yaml").write_text(text)
    return convert(Checkpoint(folder / "model.pt", tensors), frontend=frontend)


@pytest.mark.parametrize(
    ("name", "tensors", "frontend"),
    [
        ("campplus-wespeaker", campplus_tensors, "wespeaker"),
        ("campplus-3d", campplus_tensors, "3d-speaker"),
        ("ecapa-context", wespeaker_ecapa_tensors, None),
        ("ecapa-plain", lambda: wespeaker_ecapa_tensors(context=False), None),
    ],
)
def test_embeddings_equal_those_of_the_publishers_classes(name, tensors, frontend, tmp_path):
    expected = np.load(FIXTURES / "tiny-embeddings.npz")[name]
    task = as_task(converted(tmp_path, tensors(), PLAIN_CONFIG, frontend))
    found = task.outputs(task.model(*pad_together(clips())))["embedding"]
    spread = np.abs(expected[0] - expected[1]).max()  # What the clip itself decides.
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 * spread)


@pytest.mark.parametrize(
    ("size", "config", "given", "window"),
    [
        (512, PLAIN_CONFIG, None, "hamming"),
        (512, PLAIN_CONFIG, "3d-speaker", "povey"),
        (192, FUNASR_CONFIG, "3d-speaker", "povey"),
        (192, None, "wespeaker", "hamming"),
        (192, PLAIN_CONFIG, None, None),  # 3D-Speaker's, as WeSpeaker repacks it.
        (512, FUNASR_CONFIG, None, None),
        (512, None, None, None),
    ],
)
def test_the_front_end_of_campplus_is_known_or_asked_for(size, config, given, window, tmp_path):
    if window is None:
        with pytest.raises(UserError, match=r"`frontend=wespeaker`.*`frontend=3d-speaker`"):
            converted(tmp_path, campplus_tensors(size), config)
    else:
        frontend = converted(tmp_path, campplus_tensors(size), config, given).params.frontend
        scale = {"hamming": 32768, "povey": 1}[window]
        assert (frontend.window_type, frontend.sample_scale) == (window, scale)


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        (campplus_tensors, "model_args: {config_str: relu-batchnorm}", "config_str is"),
        (campplus_tensors, "model_args: {pooling_func: TAP}", "pooling_func is"),
        (wespeaker_ecapa_tensors, "model_args: {pooling_func: TSTP}", "pooling_func is"),
    ],
)
def test_other_forms_with_the_same_tensors_are_refused(tensors, config, message, tmp_path):
    with pytest.raises(UserError, match=message):
        converted(tmp_path, tensors(), config, "wespeaker")


def test_ecapa_computes_speechbrains_block(tmp_path):
    tensors = ecapa_tensors()

    def conv(name, frames, dilation=1):
        kernel, count = tensors[f"{name}.conv.weight"], len(frames)
        edge = kernel.shape[2] // 2 * dilation
        padded = np.pad(frames, [(edge, edge), (0, 0)], "reflect")
        taps = [padded[k * dilation :][:count] @ kernel[..., k].T for k in range(kernel.shape[2])]
        return sum(taps) + tensors[f"{name}.conv.bias"]

    def unit(name, frames, dilation=1):
        gain, offset, mean, variance = (
            tensors[f"{name}.norm.norm.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        active = np.maximum(conv(f"{name}.conv", frames, dilation), 0)
        return (active - mean) / np.sqrt(variance + 1e-5) * gain + offset

    features = np.random.default_rng(0).normal(size=(9, 10)).astype(np.float32)
    stem = unit("blocks.0", features)
    first, second, third = np.split(unit("blocks.1.tdnn1", stem), 3, axis=1)
    second = unit("blocks.1.res2net_block.blocks.0", second, 2)
    third = unit("blocks.1.res2net_block.blocks.1", third + second, 2)
    branch = unit("blocks.1.tdnn2", np.hstack([first, second, third]))
    squeezed = np.maximum(conv("blocks.1.se_block.conv1", branch.mean(0, keepdims=True)), 0)
    expected = unit("mfa", stem + branch / (1 + np.exp(-conv("blocks.1.se_block.conv2", squeezed))))

    encoder = as_task(converted(tmp_path, tensors, HYPERPARAMS)).model.encoder
    np.testing.assert_allclose(encoder(features[None]).frames[0], expected, atol=1e-4)


def test_wespeakers_and_pyannotes_files_give_the_same_model(tmp_path):
    tensors = resnet_tensors() | {"projection.weight": np.ones((3, 5), np.float32)}
    model = converted(tmp_path, tensors, WESPEAKER_CONFIG)
    frontend = model.params.frontend
    assert (frontend.sample_rate, frontend.num_mel_bins, frontend.frame_length) == (8000, 12, 20)
    assert (frontend.window_type, frontend.dither) == ("hamming", 0)
    assert (model.params.encoder.blocks, model.params.embedding.size) == ((1, 2, 1, 1), 5)
    # PyTorch's [out, in, frequency, time] is our [time, frequency, in, out].
    ours = model.weights["encoder/stage2_block1/first/conv/kernel"]
    assert ours[0, 2, 1, 3] == tensors["layer2.0.conv1.weight"][3, 1, 2, 0]

    stated = '{"sample_rate": 8000, "num_mel_bins": 12, "frame_length": 20, "task": null}'
    wrapped = convert(Checkpoint(Path("model.pt"), resnet_tensors("resnet."), stated))
    assert wrapped.params == model.params
    np.testing.assert_equal(wrapped.weights, model.weights)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_mels: 10", "n_mels: 12", r"blocks.0.conv.conv.weight has the shape \[6, 10, 5\], not"),
        ("n_mels: 10", "n_mels: ten", 'line 1: compute_features.n_mels is "ten"'),
        ("n_mels: 10", "n_mels: !ref <n_mels>", "refers to no plain value"),
        ("n_mels: 10", "n_mels: !ref <a> * 2", "refers to no plain value"),
        ("n_mels: 10", "n_mels: !apply:os.getpid", 'is "!apply:os.getpid", but must be a whole'),
        ("n_mels: 10", "n_mels: 10\nn_mels: 20", "line 2: n_mels repeats"),
        ("n_mels: 10", "n_mels: 10\nsample_rate: 8000", "compute_features works at 16000 Hz"),
        ("n_mels: 10", "n_mels: [10", "not valid YAML"),
        ("Fbank", "MFCC", "compute_features is !new:speechbrain.lobes.features.MFCC, but"),
        ("Fbank", "Fbank\n    deltas: True", "line 4: compute_features.deltas is true"),
        ("Fbank", "Fbank\n    novel: 1", "novel is a setting that tfspk cannot import"),
        ("mean_var_norm:", "other:", "mean_var_norm is missing"),
        ("sentence", "global", 'norm_type is "global", but tfspk imports only "sentence"'),
        ("    std_norm: False\n", "", "std_norm is missing"),
        ("[1, 2, 1]", "[2, 2, 1]", r"dilations is \[2, 2, 1\]"),
        ("[1, 2, 1]", "[1, 2]", "as many as dilations"),
        ("se_channels: 4", "activation: !name:torch.nn.LeakyReLU", "activation is .*LeakyReLU"),
        (HYPERPARAMS, "- a list", "must hold the model's settings"),
    ],
)
def test_speechbrain_settings_that_would_be_misread_are_refused(old, new, message, tmp_path):
    with pytest.raises(UserError, match=message):
        converted(tmp_path, ecapa_tensors(), HYPERPARAMS.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("TSTP", "ASTP", 'model_args.pooling_func is "ASTP"'),
        ("false", "true", "two_emb_layer is true"),
        ("resample_rate: 8000", "cmvn_args: {norm_var: true}", "cmvn_args.norm_var is true"),
        ("resample_rate: 8000", "frontend: s3prl", 'frontend is "s3prl"'),
        ("dither: 1.0", "window_type: povey", 'window_type is "povey"'),
        ("bins: 12", "bins: 80", "seg_1.weight has the shape"),
        (WESPEAKER_CONFIG, HYPERPARAMS, "model_args is missing"),
    ],
)
def test_wespeaker_settings_that_would_be_misread_are_refused(old, new, message, tmp_path):
    with pytest.raises(UserError, match=message):
        converted(tmp_path, resnet_tensors(), WESPEAKER_CONFIG.replace(old, new))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bn1.running_var": None}, "it lacks bn1.running_var"),
        ({"seg_2.bias": np.zeros(5)}, "it also holds seg_2.bias"),
        ({"bn1.bias": np.array([0, np.nan])}, "bn1.bias holds NaN"),
        ({"bn1.running_var": np.array([1, -1.0])}, "bn1 has a negative variance"),
        ({"conv1.weight": np.array(1.0)}, r"conv1.weight has the shape \[\]"),
        ({"layer1.0.conv3.weight": np.zeros(1)}, "bottleneck blocks"),
        ({"seg_1.weight": None}, "holds conv1.weight, .* not a network that tfspk imports"),
    ],
)
def test_every_tensor_is_accounted_for(changes, message, tmp_path):
    tensors = {
        key: array for key, array in (resnet_tensors() | changes).items() if array is not None
    }
    with pytest.raises(UserError, match=message):
        converted(tmp_path, tensors, WESPEAKER_CONFIG)


def test_settings_are_never_guessed_or_ignored(tmp_path):
    ecapa, elsewhere = Checkpoint(tmp_path / "a.ckpt", ecapa_tensors()), tmp_path / "recipe.yaml"
    elsewhere.write_text(HYPERPARAMS)
    with pytest.raises(UserError, match=r"no hyperparams\.yaml beside .* `config`"):
        convert(ecapa)
    assert convert(ecapa, elsewhere).params.encoder.dilations == (2,)

    sliding = Checkpoint(Path("a.bin"), resnet_tensors("resnet."), '{"fbank_centering_span": 3}')
    with pytest.raises(UserError, match="fbank_centering_span is 3"):
        convert(sliding)
    with pytest.raises(UserError, match="settled without `config`"):
        convert(sliding, elsewhere)
    with pytest.raises(UserError, match="settled without `frontend`"):
        convert(ecapa, elsewhere, "wespeaker")
    with pytest.raises(UserError, match=r"no config\.yaml beside .* `frontend=wespeaker`"):
        convert(Checkpoint(tmp_path / "avg_model", resnet_tensors()))
