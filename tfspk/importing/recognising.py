"""Tells the networks apart by their tensors' names, and converts a checkpoint."""

from pathlib import Path

from tfspk.base.errors import UserError, some_of
from tfspk.importing import resemblyzer, speechbrain, wespeaker
from tfspk.importing.checkpoint import Checkpoint
from tfspk.importing.mapping import Converted
from tfspk.importing.settings import Settings


def convert(checkpoint: Checkpoint, config: Path | None = None) -> Converted:
    """`config` is the model's YAML file, if it does not lie beside the checkpoint."""
    path, names = checkpoint.path, checkpoint.tensors.keys()
    if "mfa.conv.conv.weight" in names:
        return speechbrain.convert(checkpoint, _settings(path, config, "hyperparams.yaml"))
    if names >= {"layer1.0.conv1.weight", "seg_1.weight"}:
        return wespeaker.convert(checkpoint, _settings(path, config, "config.yaml"))
    if names >= {"resnet.layer1.0.conv1.weight", "resnet.seg_1.weight"}:
        _refuse_config(path, config)
        stated = Settings.from_text(checkpoint.hyper_parameters, f"{path}'s hyper_parameters")
        return wespeaker.convert_pyannote(checkpoint, stated)
    if names >= {"lstm.weight_ih_l0", "linear.weight"}:
        _refuse_config(path, config)
        return resemblyzer.convert(checkpoint)
    held = some_of(list(names)) if names else "no named tensors"
    raise UserError(
        f"{path} holds {held}: not a network that tfspk imports. Those are SpeechBrain's "
        "ECAPA-TDNN (embedding_model.ckpt), WeSpeaker's ResNet18 and ResNet34, and Resemblyzer's "
        "LSTM."
    )


def _settings(checkpoint: Path, config: Path | None, usual_name: str) -> Settings:
    beside = [checkpoint.with_suffix(".yaml"), checkpoint.with_name(usual_name)]
    found = config or next((path for path in beside if path.is_file()), None)
    if found is None:
        raise UserError(
            f"There is no {usual_name} beside {checkpoint}, and the weights alone do not say how "
            "the features are made. Name that file with --config."
        )
    return Settings.read(found)


def _refuse_config(checkpoint: Path, config: Path | None) -> None:
    if config is not None:
        raise UserError(f"{checkpoint} takes no settings from another file. Drop --config.")
