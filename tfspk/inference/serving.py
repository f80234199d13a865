"""The functions that an export offers."""

import tensorflow as tf

from tfspk.experiment.card import Card
from tfspk.models.layers import context
from tfspk.models.layers.masking import Lengths, fill_padding
from tfspk.models.speaker import SpeakerModel

Signature = tf.types.experimental.ConcreteFunction


def signatures(model: SpeakerModel, card: Card) -> dict[str, Signature]:
    """`serving_default`, `with_lengths` and, for a model that takes waveforms, `from_features`."""
    params = card.params
    width = card.feature_width or params.frontend.width
    features = tf.TensorSpec([None, None, width], name="features")
    waveform = tf.TensorSpec([None, None], name="waveform")
    lengths = tf.TensorSpec([None], tf.int32, name="lengths")

    def embed(inputs: tf.Tensor, lengths: Lengths = None) -> dict[str, tf.Tensor]:
        least = params.encoder.min_frames
        least = params.frontend.samples_for(least) if inputs.shape.rank == 2 else least
        with context.using(portable=True):
            return {"embedding": model(*_at_least(least, inputs, lengths))[params.embedding.node]}

    def traced(*specs: tf.TensorSpec) -> Signature:
        function = tf.function(
            lambda *inputs: embed(*inputs), input_signature=specs, autograph=False
        )
        return function.get_concrete_function()

    if card.feature_width is not None:
        return {"serving_default": traced(features), "with_lengths": traced(features, lengths)}
    return {
        "serving_default": traced(waveform),
        "with_lengths": traced(waveform, lengths),
        "from_features": traced(features, lengths),
    }


def _at_least(least: int, inputs: tf.Tensor, lengths: Lengths) -> tuple[tf.Tensor, Lengths]:
    """Zeros make up an input that is too short for the network, so that a server never fails."""
    size = tf.shape(inputs)[1]
    paddings = [[0, 0], [0, tf.maximum(least - size, 0)], [0, 0]][: inputs.shape.rank]
    padded = tf.ensure_shape(tf.pad(fill_padding(inputs, lengths), paddings), inputs.shape)
    return padded, None if lengths is None else tf.maximum(tf.minimum(lengths, size), least)
