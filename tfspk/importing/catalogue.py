"""The published models that have a name, and how a name or a hub id is told from a path."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfspk.artifacts.card import Provenance

Frontend = Literal["wespeaker", "3d-speaker"]

HUGGING_FACE, MODELSCOPE = "https://huggingface.co", "https://modelscope.cn/models"
CHECKPOINT_SUFFIXES = (".ckpt", ".pt", ".pth", ".bin")

_HUB_ID = re.compile(r"(hf://?|https://?huggingface\.co/)?(\w[\w.-]*)/(\w[\w.-]*)/?", re.ASCII)
_FILE_SUFFIXES = (*CHECKPOINT_SUFFIXES, ".onnx", ".tflite", ".npz")
_USUAL_FOLDERS = ("build", "checkpoints", "data", "exp", "export", "model", "models", "run", "runs")


@dataclass(frozen=True)
class PublishedModel:
    """Attributes:
    files: The checkpoint, then any file of settings.
    megabytes: Of the network's weights.
    eer: The publisher's, as a fraction: by plain cosine on the cleaned VoxCeleb1-O.
    frontend: Whose features it takes, for a network that two projects publish.
    """

    name: str
    hub_id: str
    files: tuple[str, ...]
    encoder: str
    embedding_size: int
    megabytes: int
    languages: str
    eer: float | None
    licence: str
    credit: str
    frontend: Frontend | None = None
    hub: str = HUGGING_FACE

    @property
    def url(self) -> str:
        return f"{self.hub}/{self.hub_id}"

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.url, self.licence, self.credit)


_WESPEAKER = "WeSpeaker, trained on VoxCeleb"
_ALIBABA = "3D-Speaker (Alibaba)"
# WeSpeaker's manual names the first for all its VoxCeleb weights, and these cards the second.
_TWO_LICENCES = "CC BY 4.0 (its card says Apache-2.0)"

# fmt: off
PUBLISHED = (
    PublishedModel(
        "campplus", "Wespeaker/wespeaker-voxceleb-campplus", ("avg_model.pt", "config.yaml"),
        "campplus", 512, 29, "English", 0.00803, _TWO_LICENCES, _WESPEAKER, "wespeaker",
    ),
    PublishedModel(
        "campplus-lm", "Wespeaker/wespeaker-voxceleb-campplus-LM", ("avg_model.pt", "config.yaml"),
        "campplus", 512, 29, "English", 0.00707, _TWO_LICENCES, _WESPEAKER, "wespeaker",
    ),
    PublishedModel(
        "resnet34-lm", "Wespeaker/wespeaker-voxceleb-resnet34-LM", ("avg_model", "config.yaml"),
        "resnet", 256, 27, "English", 0.00797, "CC BY 4.0", _WESPEAKER, "wespeaker",
    ),
    PublishedModel(
        "resnet34-pyannote", "pyannote/wespeaker-voxceleb-resnet34-LM", ("pytorch_model.bin",),
        "resnet", 256, 27, "English", 0.00797, "CC BY 4.0", f"{_WESPEAKER}; packed by pyannote",
    ),
    PublishedModel(
        "ecapa", "speechbrain/spkrec-ecapa-voxceleb", ("embedding_model.ckpt", "hyperparams.yaml"),
        "ecapa", 192, 83, "English", 0.0090, "Apache-2.0", "SpeechBrain, trained on VoxCeleb",
    ),
    PublishedModel(
        "campplus-zh", "funasr/campplus", ("campplus_cn_common.bin",),
        "campplus", 192, 28, "Chinese", None, "Apache-2.0", _ALIBABA, "3d-speaker",
    ),
    PublishedModel(
        "campplus-zh-en", "iic/speech_campplus_sv_zh_en_16k-common_advanced",
        ("campplus_cn_en_common.pt",),
        "campplus", 192, 28, "Chinese, English", None, "Apache-2.0", _ALIBABA, "3d-speaker",
        MODELSCOPE,
    ),
    PublishedModel(
        "campplus-3d", "iic/speech_campplus_sv_en_voxceleb_16k", ("campplus_voxceleb.bin",),
        "campplus", 512, 29, "English", 0.0073, "Apache-2.0", f"{_ALIBABA}, trained on VoxCeleb",
        "3d-speaker", MODELSCOPE,
    ),
)
# fmt: on
NAMES = {each.name: each for each in PUBLISHED}
# The other publishers give all their checkpoints one name.
BY_FILE_NAME = {each.files[0]: each for each in PUBLISHED if each.frontend == "3d-speaker"}
_KNOWN = NAMES | {each.hub_id.lower(): each for each in PUBLISHED}
_KNOWN["iic/speech_campplus_sv_zh-cn_16k-common"] = NAMES["campplus-zh"]  # Its id on ModelScope.


def published_models() -> tuple[PublishedModel, ...]:
    """The published models that can be given by name wherever a model is taken."""
    return PUBLISHED


def published_as(name: str) -> PublishedModel | None:
    """By short name or hub id, in any letter case."""
    return _KNOWN.get(name.lower())


def hub_id_of(source: str) -> str | None:
    """OWNER/NAME. None for a path that exists or looks mistyped, which no hub is to hear of."""
    if Path(source).exists():
        return None
    match = _HUB_ID.fullmatch(source)
    if known := published_as(f"{match[2]}/{match[3]}" if match else source):
        return known.hub_id
    if match is None:
        return None
    scheme, owner, name = match.groups()
    is_path = owner in _USUAL_FOLDERS or Path(owner).exists() or name.endswith(_FILE_SUFFIXES)
    return f"{owner}/{name}" if scheme or not is_path else None
