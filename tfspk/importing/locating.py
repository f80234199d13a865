"""Finds a model's checkpoint: a file, one in a folder, or one on the Hugging Face Hub."""

import logging
import re
from pathlib import Path

from tfspk.base.errors import UserError, some_of
from tfspk.base.system import require_extra

log = logging.getLogger(__name__)

# SpeechBrain's, pyannote.audio's, WeSpeaker's two and Resemblyzer's.
_CHECKPOINTS = (
    "embedding_model.ckpt",
    "pytorch_model.bin",
    "avg_model.pt",
    "avg_model",
    "pretrained.pt",
)
_SETTINGS = ("hyperparams.yaml", "config.yaml")
_SUFFIXES = (".ckpt", ".pt", ".pth", ".bin")
_HUB_NAME = re.compile(r"(hf://|https://huggingface\.co/)?(\w[\w.-]*)/(\w[\w.-]*)/?")


def find_checkpoint(source: str, revision: str | None = None) -> Path:
    """`revision` is a branch, tag or commit on the Hub."""
    path = Path(source)
    if (name := _hub_name(source)) is not None:
        return _in_folder(_download(name, revision), name)
    if not path.exists():
        raise UserError(
            f"There is no file or folder {source}. For a model on Hugging Face, write "
            "hf://OWNER/NAME."
        )
    if revision is not None:
        raise UserError(f"{source} is on this machine, and has no revisions. Drop --revision.")
    return _in_folder(path, source) if path.is_dir() else path


def _hub_name(source: str) -> str | None:
    """What looks like a mistyped path is not sent to the Hub."""
    if (match := _HUB_NAME.fullmatch(source)) is None:
        return None
    scheme, owner, model = match.groups()
    is_path = Path(owner).exists() or model.endswith(_SUFFIXES)
    return f"{owner}/{model}" if scheme or not is_path else None


def _download(name: str, revision: str | None) -> Path:
    """Weights and settings only: a repository's Python files are never fetched."""
    require_extra("import", f"Downloading {name}", "huggingface_hub")
    from huggingface_hub import snapshot_download

    log.info("Fetching %s from Hugging Face.", name)
    wanted = [*_CHECKPOINTS, *_SETTINGS]
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:  # Their classes change with the HTTP client that it uses.
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"Cannot fetch {name} from Hugging Face ({cause}). Check the name, log in if the "
            "model is gated, or download it yourself and give its folder."
        ) from error


def _in_folder(folder: Path, shown: str) -> Path:
    for name in _CHECKPOINTS:
        if (folder / name).is_file():
            return folder / name
    others = sorted(each for each in folder.glob("*") if each.suffix in _SUFFIXES)
    if len(others) == 1:
        return others[0]
    if others:
        names = some_of([each.name for each in others])
        raise UserError(f"{shown} holds several checkpoints ({names}). Give one of them.")
    raise UserError(f"{shown} holds no PyTorch checkpoint, such as {', '.join(_CHECKPOINTS)}.")
