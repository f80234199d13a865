"""List the published models that can be given by name, wherever a command takes MODEL.

examples:
  tfspk-models
  tfspk-verify campplus a.wav b.wav
"""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from tfspk.cli.command import add_json_flag, command
from tfspk.importing.catalogue import HUGGING_FACE, PublishedModel, published_models
from tfspk.importing.named import cache_entry, is_cached

_ROW = "{:<19}{:>6}{:>11}{:>7}  {:<18}{}"


def add_flags(parser: ArgumentParser) -> None:
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    if flags.json:
        rows = [
            asdict(each) | {"url": each.url, "cached": is_cached(each.hub_id)}
            for each in published_models()
        ]
        print(json.dumps({"models": rows}))
        return
    print(_ROW.format("Name", "Size", "Embedding", "EER", "Languages", "Weights"))
    for each in published_models():
        eer = "-" if each.eer is None else f"{each.eer:.2%}"
        size = f"{each.megabytes} MB"
        print(_ROW.format(each.name, size, each.embedding_size, eer, each.languages, _state(each)))
    print("\nEER is the publisher's, on VoxCeleb1-O. The -lm models are for clips over 3 s.")
    print(f"The cache is {cache_entry('any').parent}.")
    for each in published_models():
        print(f"\n{each.name}: {each.url}\n  Licence: {each.licence}. Credit: {each.credit}.")


def _state(model: PublishedModel) -> str:
    if is_cached(model.hub_id):
        return "cached"
    return "at first use" if model.hub == HUGGING_FACE else "fetch by hand"


main = command("models", __doc__, add_flags, run)
