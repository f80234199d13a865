"""Stand-ins take the libraries' places wherever telemetry starts out on, so nothing can report."""

import os
import subprocess
import sys
from types import SimpleNamespace

from huggingface_hub import constants

from tfspk.base.telemetry import switch_off_telemetry


def test_the_libraries_find_it_off_whoever_imports_them_after_tfspk(tmp_path):
    variables = {
        "onnxruntime": "ORT_DISABLE_TELEMETRY",
        "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY",
    }
    for module, variable in variables.items():
        (tmp_path / f"{module}.py").write_text(f"import os; print(os.environ.get('{variable}'))")
    script = "import sys; sys.path.insert(0, sys.argv[1]); import tfspk, " + ", ".join(variables)
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=environment)
    assert printed.split() == [b"1", b"1"]


def test_an_onnx_runtime_that_was_imported_first_is_told(monkeypatch):
    import onnxruntime

    assert callable(onnxruntime.disable_telemetry_events)
    calls = []
    stand_in = SimpleNamespace(disable_telemetry_events=lambda: calls.append("off"))
    monkeypatch.setitem(sys.modules, "onnxruntime", stand_in)
    switch_off_telemetry()
    assert calls == ["off"]


def test_a_hub_client_that_was_imported_first_is_told(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    switch_off_telemetry()
    assert constants.HF_HUB_DISABLE_TELEMETRY
