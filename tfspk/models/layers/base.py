"""The base class of tfspk's layers."""

from typing import Any

import keras


class Layer(keras.layers.Layer):
    """A Keras layer whose sub-layers make their weights when first called.

    Keras would build such a layer by tracing it once more at every level of nesting.
    """

    def build(self, _: Any) -> None:
        pass
