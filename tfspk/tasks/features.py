"""The model's own front end, for computing features while a corpus is prepared."""

import tensorflow as tf

from tfspk.audio.waveform import Features
from tfspk.config import to_dict
from tfspk.config.frontends import Frontend
from tfspk.models.frontends import build_frontend
from tfspk.preparation.staging import Extractor


def frontend_extractor(options: Frontend) -> Extractor:
    """Computes the front end's raw features. Normalisation and VAD stay with the model."""
    layer = build_frontend(options)

    @tf.function(autograph=False)
    def features_of(waveform: tf.Tensor) -> tf.Tensor:
        features, _ = layer(waveform[tf.newaxis])
        return features[0]

    # It is traced here, once, rather than by whichever thread comes first.
    traced = features_of.get_concrete_function(tf.TensorSpec([None], tf.float32))
    return Extractor(
        content=Features(options.width, to_dict(options)),
        frames_in=options.frames_in,
        compute=lambda waveform: traced(tf.constant(waveform)).numpy(),
    )
