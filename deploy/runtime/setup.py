"""tfspk for servers: the same package, with only the dependencies that using an ONNX model needs.

    pip install ./deploy/runtime
    pip install "git+URL#subdirectory=deploy/runtime"

The extra `tflite` adds TFLite models. Everything is read from the project's setup.cfg. The version
ends in +runtime, so that installing the whole of tfspk later replaces this one.
"""

import configparser
import re
from pathlib import Path
from runpy import run_path

from setuptools import find_packages, setup

ROOT = Path("../..")  # Relative, as setuptools demands. It runs this file in its folder.
LEFT_OUT = {
    "tensorflow", "keras", "tensorboard", "onnx", "tf2onnx",  # Training and exporting.
    "matplotlib", "scikit-learn", "scipy",  # Plots, reports and the demo corpus.
    "huggingface_hub", "pooch",  # Downloads.
    "kaldiio",  # Writing Kaldi features. It is not open source.
}  # fmt: skip

run_path(str(ROOT / "tfspk" / "base" / "platforms.py"), run_name="__main__")
project = configparser.ConfigParser()
project.read(ROOT / "setup.cfg", encoding="utf-8")


def lines(section: str, key: str) -> list[str]:
    return project[section][key].strip().splitlines()


source = (ROOT / "tfspk" / "__init__.py").read_text(encoding="utf-8")
(version,) = re.findall(r'^__version__ = "(.+)"', source, re.MULTILINE)
requirements = lines("options", "install_requires")
setup(
    name=project["metadata"]["name"],
    version=f"{version}+runtime",
    description="Run tfspk's speaker models without TensorFlow",
    license=project["metadata"]["license"],
    python_requires=project["options"]["python_requires"],
    install_requires=[line for line in requirements if re.split("[<=>]", line)[0] not in LEFT_OUT],
    extras_require={"tflite": lines("options.extras_require", "tflite")},
    packages=[*find_packages(str(ROOT), include=["tfspk", "tfspk.*"]), "tfspk.recipes"],
    package_dir={"tfspk": str(ROOT / "tfspk"), "tfspk.recipes": str(ROOT / "params")},
    package_data={key: names.split(", ") for key, names in project["options.package_data"].items()},
    entry_points={"console_scripts": lines("options.entry_points", "console_scripts")},
)
