"""Copies a checkpoint into an .npz file: `python torch_reader.py CHECKPOINT OUTPUT`.

It runs as a process of its own, perhaps in another environment, and so imports nothing of tfspk.
"""

import json
import sys
from collections.abc import Mapping
from typing import Any

NO_PYTORCH, UNREADABLE, NOT_ONLY_WEIGHTS = 10, 11, 12  # Exit statuses.
HYPER_PARAMETERS = "hyper_parameters"

# What pyannote.audio stores beside the weights. None of it is needed.
_IGNORED_CLASSES = [
    "pyannote.audio.core.task.Problem",
    "pyannote.audio.core.task.Resolution",
    "pyannote.audio.core.task.Specifications",
    "torch.torch_version.TorchVersion",
]


def _stand_in(path: str) -> type:
    """An empty class that PyTorch's restricted loader takes for the one at `path`."""
    module, _, name = path.rpartition(".")
    return type(name, (), {"__module__": module, "__init__": lambda self, *_: None})


def _tensors_of(content: Any) -> dict[str, Any]:
    import torch

    for key in ("state_dict", "model_state"):
        if isinstance(content, Mapping) and key in content:
            content = content[key]
    items = content.items() if isinstance(content, Mapping) else ()
    return {
        str(name).removeprefix("module."): value.detach().float().numpy()  # DataParallel's prefix.
        for name, value in items
        if isinstance(value, torch.Tensor) and value.is_floating_point()
    }


def main(checkpoint: str, output: str) -> int:
    try:
        import numpy as np
        import torch
    except ImportError:
        return NO_PYTORCH
    if torch.__version__ < "2.6":  # Until then, weights_only could be made to run code.
        return NO_PYTORCH
    torch.serialization.add_safe_globals([_stand_in(path) for path in _IGNORED_CLASSES])
    try:
        content = torch.load(checkpoint, map_location="cpu", weights_only=True)
        arrays = _tensors_of(content)
    except Exception as error:  # A damaged file can raise nearly anything.
        print(error, file=sys.stderr)
        return NOT_ONLY_WEIGHTS if "GLOBAL" in str(error) else UNREADABLE
    stated = content.get(HYPER_PARAMETERS, {}) if arrays else {}
    arrays[HYPER_PARAMETERS] = np.array(json.dumps(stated, default=str, skipkeys=True))
    np.savez(output, **arrays)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
