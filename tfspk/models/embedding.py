"""The dense layers between pooling and the objective."""

from typing import Any

import tensorflow as tf

from tfspk.config.embedding import Embedding
from tfspk.models.layers import BatchNorm, Dense, Dropout, Layer, Stages
from tfspk.models.layers.stages import final


class EmbeddingLayers(Layer):
    """Maps pooled `[batch, size]` to every node in `Embedding.nodes`, by name, in float32."""

    def __init__(self, options: Embedding, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.length = options.length
        self.input_norm = BatchNorm(name="bn", dtype="float32") if options.input_norm else None
        self.dropout = Dropout(options.dropout, name="dropout", dtype="float32")
        shapes = [(units, True, True) for units in options.hidden]
        if options.size is not None:
            shapes.append((options.size, options.output_norm, options.output_activation))
        self.stack = [
            Stages(
                Dense(units, use_bias=options.bias, name="linear", dtype="float32"),
                BatchNorm(options.affine_norm, name="bn", dtype="float32") if norm else None,
                options.activation if activate else None,
                options.norm_first,
                name=f"dense{number}",
                dtype="float32",
            )
            for number, (units, norm, activate) in enumerate(shapes, start=1)
        ]

    def call(self, pooled: tf.Tensor, training: bool = False) -> dict[str, tf.Tensor]:
        nodes = {"pooling": pooled}
        if self.input_norm is not None:
            nodes["pooling_bn"] = self.input_norm(pooled, training=training)
        values = self.dropout(final(nodes), training=training)
        for layer in self.stack:
            nodes |= layer(values, training=training)
            values = final(nodes)
        if self.length is not None:
            values = self.length * tf.math.l2_normalize(values, axis=-1)
        return nodes | {"output": values}
