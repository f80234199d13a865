"""Kaldi's filter banks and MFCCs."""

import numpy as np
import tensorflow as tf

from tfspk.models.frontends import filters
from tfspk.models.frontends.framing import Frontend, power_spectrum, transform
from tfspk.models.layers.dropout import random_like
from tfspk.models.layers.masking import Lengths, mirror_edges

_FLOOR = float(np.finfo(np.float32).eps)


class _KaldiFrontend(Frontend):
    def spectra(
        self, waveforms: tf.Tensor, lengths: Lengths, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each frame's power spectrum, and its log energy `[batch, frames, 1]`."""
        options = self.options
        samples = waveforms * options.sample_scale
        if training and options.dither:
            samples += options.dither * random_like(samples, tf.random.stateless_normal, "dither")
        if not options.snip_edges:
            before = options.frame_samples // 2 - options.hop_samples // 2
            after = options.edge_samples - before
            samples = mirror_edges(samples, lengths, before, after, repeat_edge=True)
        raw = self.frames(samples)
        if options.remove_dc_offset:
            raw -= tf.reduce_mean(raw, axis=-1, keepdims=True)
        previous = tf.concat([raw[..., :1], raw[..., :-1]], axis=-1)
        shaped = (raw - options.preemphasis_coefficient * previous) * filters.kaldi_window(options)
        energy = tf.reduce_sum(tf.square(raw if options.raw_energy else shaped), -1, keepdims=True)
        log_energy = tf.math.log(tf.maximum(energy, max(_FLOOR, options.energy_floor)))
        return power_spectrum(shaped, options.fft_size), log_energy

    def mel(self, spectra: tf.Tensor, log: bool) -> tf.Tensor:
        energies = transform(spectra, filters.kaldi_mel_bank(self.options))
        return tf.math.log(tf.maximum(energies, _FLOOR)) if log else energies


class Fbank(_KaldiFrontend):
    """Equals `compute-fbank-feats`. Dither applies in training only."""

    def call(
        self, waveforms: tf.Tensor, lengths: Lengths = None, training: bool = False
    ) -> tuple[tf.Tensor, Lengths]:
        power, log_energy = self.spectra(waveforms, lengths, training)
        spectra = power if self.options.use_power else tf.sqrt(power)
        features = self.mel(spectra, self.options.use_log_fbank)
        if self.options.use_energy:
            features = tf.concat([log_energy, features], axis=-1)
        return features, self.frame_counts(lengths)


class Mfcc(_KaldiFrontend):
    """Equals `compute-mfcc-feats`. Dither applies in training only."""

    def call(
        self, waveforms: tf.Tensor, lengths: Lengths = None, training: bool = False
    ) -> tuple[tf.Tensor, Lengths]:
        power, log_energy = self.spectra(waveforms, lengths, training)
        cepstra = transform(self.mel(power, log=True), filters.liftered_dct(self.options))
        if self.options.use_energy:
            cepstra = tf.concat([log_energy, cepstra[..., 1:]], axis=-1)
        return cepstra, self.frame_counts(lengths)
