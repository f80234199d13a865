"""The whole network, from a waveform or features to an embedding."""

from typing import Any

import keras
import tensorflow as tf

from tfspk.base.errors import UserError, did_you_mean
from tfspk.config import Params
from tfspk.models.embedding import EmbeddingLayers
from tfspk.models.encoders import build_encoder
from tfspk.models.frontends import FeatureProcessing, build_frontend
from tfspk.models.layers import context
from tfspk.models.layers.masking import Lengths
from tfspk.models.poolings import build_pooling
from tfspk.models.weights import layers_of, local_path


class SpeakerModel(keras.Model):
    """Front end, feature processing, encoder, pooling and embedding layers.

    Called on waveforms `[batch, samples]` or on stored features `[batch, frames, width]`, with
    their int32 lengths where the batch is padded. Returns every embedding node, `[batch, size]`.
    """

    output_size: int  # Of the node that the objective reads; `build_model` sets it.

    def __init__(self, params: Params, **kwargs: Any) -> None:
        super().__init__(name="model", autocast=False, **kwargs)
        self.frontend = build_frontend(params.frontend)
        self.processing = FeatureProcessing(
            params.features, params.encoder.min_frames, name="processing"
        )
        self.encoder = build_encoder(params.encoder)
        self.pooling = build_pooling(params.pooling)
        self.embedding = EmbeddingLayers(params.embedding, name="embedding")

    def build(self, _: Any) -> None:
        pass  # The parts make their weights when first called.

    def features(
        self, inputs: tf.Tensor, lengths: Lengths = None, training: bool = False
    ) -> tuple[tf.Tensor, Lengths]:
        """What the encoder reads, `[batch, frames, width]`, and its lengths. No weights."""
        if inputs.shape.rank == 2:
            inputs, lengths = self.frontend(inputs, lengths, training=training)
        return self.processing(inputs, lengths)

    def embed(
        self, features: tf.Tensor, lengths: Lengths = None, training: bool = False
    ) -> dict[str, tf.Tensor]:
        frames, lengths, taps = self.encoder(features, lengths, training=training)
        pooled = self.pooling(frames, lengths, taps, training=training)
        return self.embedding(pooled, training=training)

    def call(
        self, inputs: tf.Tensor, lengths: Lengths = None, training: bool = False
    ) -> dict[str, tf.Tensor]:
        return self.embed(*self.features(inputs, lengths, training), training=training)


def build_model(
    params: Params, feature_width: int | None = None, precision: str = "float32"
) -> SpeakerModel:
    """A model with fresh weights, which depend on `params.seed` alone.

    Args:
        feature_width: The width of stored features, where it is not the front end's.
        precision: What the encoder computes in. Weights are float32 regardless.
    """
    width = feature_width or params.frontend.width
    if (params.features.selected_dim or 0) > width:
        raise UserError(
            f"features.selected_dim is {params.features.selected_dim}, "
            f"but the features are only {width} wide."
        )
    ranks = {layer: int(rank) for layer, rank in params.low_rank.items()}
    keras.utils.set_random_seed(params.seed)
    earlier_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision if precision == "float32" else f"mixed_{precision}")
    try:
        with context.using(ranks=ranks):
            model = SpeakerModel(params)
            nodes = model(tf.zeros([1, max(params.encoder.min_frames, 16), width]))
            model.output_size = nodes["output"].shape[-1]
    finally:
        keras.config.set_dtype_policy(earlier_policy)
    factorable = [local_path(layer.path) for layer in layers_of(model) if hasattr(layer, "rank")]
    for layer in ranks.keys() - factorable:
        raise UserError(
            f"low_rank names '{layer}', which is no dense or 1-D convolution layer of this "
            f"network. {did_you_mean(layer, factorable)}"
        )
    return model
