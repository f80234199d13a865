"""List the published models that can be given by name, wherever a command takes MODEL.

examples:
  tfspk-models
  tfspk-verify campplus-zh-en a.wav b.wav
"""

import json
from argparse import Namespace
from dataclasses import asdict

from tfspk.artifacts.cache import cache_entry, is_cached
from tfspk.cli.command import add_json_flag, command
from tfspk.importing.catalogue import published_models

_ROW = "{:<19}{:>6}{:>11}{:>7}  {:<18}{}"


def run(flags: Namespace) -> None:
    if flags.json:
        rows = [
            asdict(model) | {"url": model.url, "cached": is_cached(model.hub_id)}
            for model in published_models()
        ]
        print(json.dumps({"models": rows}))
        return
    print(_ROW.format("Name", "Size", "Embedding", "EER", "Languages", "Weights"))
    for model in published_models():
        eer = "-" if model.eer is None else f"{model.eer:.2%}"
        size = f"{model.megabytes} MB"
        state = "cached" if is_cached(model.hub_id) else "at first use"
        print(_ROW.format(model.name, size, model.embedding_size, eer, model.languages, state))
    print("\nEER is the publisher's, on VoxCeleb1-O. The -lm models are for clips over 3 s.")
    print(f"The cache is {cache_entry('any').parent}.")
    for model in published_models():
        print(f"\n{model.name}: {model.url}\n  Licence: {model.licence}. Credit: {model.credit}.")
        print(f"  Revision: {model.revision}")


main = command("models", __doc__, add_json_flag, run)
