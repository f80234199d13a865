"""Weights by name. Checkpoints, exports and fine-tuning patterns all use these names."""

import keras


def local_path(path: str) -> str:
    """A Keras path without the model's own name: `encoder/layer1/conv/kernel`."""
    return path.removeprefix("model/")


def named_weights(*layers: keras.layers.Layer) -> dict[str, keras.Variable]:
    weights = [weight for layer in layers for weight in layer.weights]
    named = {local_path(weight.path): weight for weight in weights}
    if len(named) != len(weights):
        raise ValueError("Two weights share a path: give each sub-layer a name of its own.")
    return named


def layers_of(model: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Every layer inside `model` that has been called, at any depth."""
    return [layer for layer in model._flatten_layers(include_self=False) if layer.path]
