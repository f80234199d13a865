"""Writes a calibration and a gallery in today's formats, for later releases to open.

    python tests/makers/store_examples.py tests/stored/NAME

tests/stored/1 holds one of everything, as the first release wrote it. A later folder holds only
what has changed since. Add one whenever a format changes, and never rewrite an old one.
"""

import argparse
import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path

import tfspk
from tfspk.preparation.demo import demo_corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    (folder := parser.parse_args().folder).mkdir(parents=True)
    os.chdir(folder)  # So that no absolute path is stored.
    model = tfspk.load(shutil.copy("../1/export.onnx", "."))
    model.calibrate(demo_corpus(8000, voices=10, sessions=1, clips=3), far=0.2)
    gallery = model.gallery("gallery.db")
    gallery.enroll("Zoë", "../1/second.wav")
    gallery.enroll("Ada", "../1/first.wav")
    expected = {
        "speakers": {name: asdict(each) for name, each in gallery.speakers().items()},
        "found": asdict(gallery.identify("../1/first.wav")),
    }
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
