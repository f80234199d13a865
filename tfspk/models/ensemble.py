"""Networks of one shape side by side, each with its own form of the features.

Given everything, a network leans on the easiest cue. Denied it, another must learn the rest.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import tensorflow as tf

from tfspk.config import Params
from tfspk.config.frontends import Form
from tfspk.models.embedding import EmbeddingLayers
from tfspk.models.encoders import Encoded, Encoder, build_encoder
from tfspk.models.frontends.filters import cosine_basis
from tfspk.models.frontends.framing import transform
from tfspk.models.layers.masking import Lengths, time_mean
from tfspk.models.poolings import Pooling, build_pooling

Found = TypeVar("Found")

_ENVELOPE_COSINES = 18  # Too few to follow a voice's harmonics.
_LOW_PERCENT = 55  # Of mel bins at 16 kHz, those up to 2.1 kHz.


class Nodes(NamedTuple):
    """The first encoder's frames, and each embedding node `[batch, size]` by name.

    `members` holds each network's own node `output`, which is what an objective reads.
    """

    encoded: Encoded
    vectors: dict[str, tf.Tensor]
    members: tuple[tf.Tensor, ...]


class Member(NamedTuple):
    """One network. Most models have no other."""

    encoder: Encoder
    pooling: Pooling
    embedding: EmbeddingLayers

    @classmethod
    def of(cls, params: Params, signals: int) -> "Member":
        encoder = build_encoder(params.encoder)
        encoder.signals = signals
        pooling = build_pooling(params.pooling)
        return cls(encoder, pooling, EmbeddingLayers(params.embedding, name="embedding"))

    def embed(self, features: tf.Tensor, lengths: Lengths, training: bool) -> Nodes:
        encoded = self.encoder(features, lengths, training=training)
        vectors = self.embedding(self.pooling(*encoded, training=training), training=training)
        return Nodes(encoded, vectors, (vectors["output"],))


def in_form(form: Form, features: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    """What a member reads of `[batch, frames, bins]`. The bins run from low to high."""
    bins = features.shape[-1]
    if form == "centered":  # Deaf to the microphone.
        return features - time_mean(features, lengths)
    if form == "envelope":  # Deaf to the pitch.
        return transform(features, cosine_basis(bins, min(bins, _ENVELOPE_COSINES)))
    if form == "low":  # Deaf to the higher formants.
        return features[..., : math.ceil(bins * _LOW_PERCENT / 100)]
    return features


def joined(members: Sequence[Nodes]) -> Nodes:
    """Unit vectors whose cosine is the mean of the members' cosines. One member stays as it is."""
    if len(members) == 1:
        return members[0]
    vectors = {
        name: tf.concat([tf.math.l2_normalize(each.vectors[name], -1) for each in members], -1)
        / len(members) ** 0.5
        for name in members[0].vectors
    }
    return Nodes(members[0].encoded, vectors, tuple(each.vectors["output"] for each in members))


def over_members(function: Callable[[tf.Tensor], Found], members: Sequence[tf.Tensor]) -> Found:
    """The mean of what `function` gives for each member: a tensor, a dict of them, or None."""
    first, *others = map(function, members)
    if first is None or not others:
        return first
    return tf.nest.map_structure(lambda *each: tf.add_n(each) / len(each), first, *others)
