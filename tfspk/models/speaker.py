"""The whole network, from a waveform or features to an embedding."""

from contextlib import nullcontext
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfspk.base.errors import UserError, did_you_mean
from tfspk.config import Params
from tfspk.config.inputs import Inputs
from tfspk.models.ensemble import Member, Nodes, in_form, joined
from tfspk.models.frontends import FeatureProcessing, build_frontend
from tfspk.models.frontends.channels import PerChannel, Standardize
from tfspk.models.layers import context
from tfspk.models.layers.masking import Lengths
from tfspk.models.weights import layers_of, local_path

Gains: TypeAlias = tf.Tensor | None  # The equaliser's curves `[batch, width]`, in training.


class SpeakerModel(keras.Model):
    """Front end, feature processing, encoder, pooling and embedding layers.

    Called on waveforms, `[batch, samples]` or `[batch, samples, channels]`, or on stored features
    `[batch, frames, width]`, with their int32 lengths where the batch is padded.
    """

    sizes: dict[str, int]  # Of `frames`, `member`, each tap and each node; set by `build_model`.

    def __init__(self, params: Params, takes: Inputs, **kwargs: Any) -> None:
        super().__init__(name="model", autocast=False, **kwargs)
        self.takes, signals = takes, takes.signals(params)
        frontend = build_frontend(params.frontend)
        if takes.channels > 1:
            frontend = PerChannel(frontend, signals > takes.channels, name="channels")
        self.frontend = frontend
        self.processing = FeatureProcessing(
            params.features, params.encoder.min_frames, name="processing"
        )
        self.standardize = (
            Standardize(signals, name="standardize") if params.features.standardize else None
        )
        self.forms = params.features.ensemble
        self.members = [Member.of(params, signals) for _ in self.forms]
        self.encoder, self.pooling, self.embedding = self.members[0]
        frame = tf.zeros([1, 1, params.features.selected_dim or takes.width(params)])
        for form in self.forms:
            self.encoder.require_width(in_form(form, frame, None).shape[-1])

    def build(self, _: Any) -> None:
        pass  # The parts make their weights when first called.

    def processed(
        self,
        inputs: tf.Tensor,
        lengths: Lengths = None,
        training: bool = False,
        gains: Gains = None,
    ) -> tuple[tf.Tensor, Lengths]:
        """The features before standardisation, which is all that needs no weights."""
        if self.takes.is_waveform(inputs.shape):
            inputs, lengths = self.frontend(inputs, lengths, training=training)
        if gains is not None:
            inputs += gains[:, tf.newaxis]
        return self.processing(inputs, lengths)

    def features(
        self,
        inputs: tf.Tensor,
        lengths: Lengths = None,
        training: bool = False,
        gains: Gains = None,
    ) -> tuple[tf.Tensor, Lengths]:
        """What the encoder reads, `[batch, frames, width]`, and its lengths."""
        features, lengths = self.processed(inputs, lengths, training, gains)
        return self.standardize(features, lengths) if self.standardize else features, lengths

    def embed(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Nodes:
        found = []
        for number, (form, member) in enumerate(zip(self.forms, self.members, strict=True), 1):
            with keras.name_scope(f"member{number}") if number > 1 else nullcontext():
                found.append(member.embed(in_form(form, features, lengths), lengths, training))
        return joined(found)

    def call(self, inputs: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Nodes:
        return self.embed(*self.features(inputs, lengths, training), training=training)


def build_model(
    params: Params, takes: Inputs | None = None, precision: str = "float32"
) -> SpeakerModel:
    """A model whose fresh weights depend on `params.seed` alone.

    `takes` defaults to mono audio. `precision` is what the encoder computes in; weights are
    float32 regardless.
    """
    takes = takes or Inputs()
    width = takes.width(params)
    if (params.features.selected_dim or 0) > width:
        raise UserError(
            f"features.selected_dim is {params.features.selected_dim}, "
            f"but the features are only {width} wide."
        )
    if params.features.selected_dim and takes.signals(params) > 1:
        raise UserError(
            "features.selected_dim keeps the leading features of one signal, and this data has "
            f"{takes.signals(params)} side by side. Set it to null, and narrow the front end."
        )
    ranks = {layer: int(rank) for layer, rank in params.low_rank.items()}
    keras.utils.set_random_seed(params.seed)
    earlier_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision if precision == "float32" else f"mixed_{precision}")
    try:
        with context.using(ranks=ranks):
            model = SpeakerModel(params, takes)
            example = model(tf.zeros([1, max(params.encoder.min_frames, 16), width]))
    finally:
        keras.config.set_dtype_policy(earlier_policy)
    factorable = [local_path(layer.path) for layer in layers_of(model) if hasattr(layer, "rank")]
    for layer in ranks.keys() - factorable:
        raise UserError(
            f"low_rank names '{layer}', which is no dense or 1-D convolution layer of this "
            f"network. {did_you_mean(layer, factorable)}"
        )
    tensors = {"frames": example.encoded.frames, "member": example.members[0]}
    tensors |= example.encoded.taps | example.vectors
    model.sizes = {name: tensor.shape[-1] for name, tensor in tensors.items()}
    return model
