"""Keeps tfspk's dependencies from reporting to their makers."""

import os
import sys


def switch_off_telemetry() -> None:
    """ONNX Runtime and Hugging Face's client both report by default.

    Each reads its variable when it is first imported. One that the program has imported already
    is told directly, though ONNX Runtime may by then have reported that it started.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
