"""A PyTorch checkpoint's tensors as NumPy arrays."""

import logging
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.system import require_extra
from tfspk.importing import torch_reader

log = logging.getLogger(__name__)

_ZIP, _PICKLE = b"PK\x03\x04", b"\x80"


@dataclass(frozen=True)
class Checkpoint:
    """`hyper_parameters` is the JSON text of what Lightning stores under that name."""

    path: Path
    tensors: dict[str, NDArray[np.float32]]
    hyper_parameters: str = "{}"


def require_pytorch(python: str | None) -> None:
    """`python` is an interpreter that has PyTorch, if this one is not to be used."""
    if python is not None:
        if shutil.which(python) is None:
            raise UserError(f"--python is {python}, and there is no such program.")
        return
    try:
        require_extra("import", "Reading a PyTorch checkpoint", "torch")
    except UserError as error:
        raise UserError(f"{error}\nOr name a Python that has PyTorch with --python.") from None


def read_checkpoint(path: Path, python: str | None = None) -> Checkpoint:
    """PyTorch runs in another process: its native libraries can clash with TensorFlow's."""
    _require_checkpoint(path)
    python = python or sys.executable
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "tensors.npz"
        command = [python, torch_reader.__file__, str(path), str(output)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        log.debug(done.stderr)
        if done.returncode or not output.exists():
            raise UserError(_failure(path, python, done))
        with np.load(output) as stored:
            arrays = dict(stored)
    stated = str(arrays.pop(torch_reader.HYPER_PARAMETERS))
    return Checkpoint(path, arrays, stated)


def _require_checkpoint(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is only a Git LFS pointer. Fetch the weights with: git lfs pull")
    if not start.startswith((_ZIP, _PICKLE)):
        raise UserError(
            f"{path} is {'not a PyTorch checkpoint' if start else 'empty'}. Give the file that "
            "torch.save wrote (.ckpt, .pt or .bin), or its folder."
        )


def _failure(path: Path, python: str, done: subprocess.CompletedProcess[str]) -> str:
    if done.returncode == torch_reader.NO_PYTORCH:
        return f"{python} lacks PyTorch 2.6 or later, or NumPy. Install them there."
    if done.returncode == torch_reader.NOT_ONLY_WEIGHTS:
        named = re.search(r"GLOBAL ([\w.]+)", done.stderr)
        return (
            f"{path} holds {named[1] if named else 'objects'} and not only weights, so loading it "
            "could run code. If you trust it, save its state_dict() alone and import that."
        )
    if done.returncode == torch_reader.UNREADABLE:
        return (
            f"PyTorch finds no weights in {path}. If it is an archive, unpack it; if it was cut "
            "short, download it again. --verbose shows PyTorch's message."
        )
    last_line = done.stderr.strip().rpartition("\n")[2][:200]
    return f"{python} failed to read {path}, with status {done.returncode}. {last_line}".strip()
