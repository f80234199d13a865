"""Linear and mel spectra with librosa's conventions."""

import math

import tensorflow as tf

from tfspk.models.frontends import filters
from tfspk.models.frontends.framing import Frontend, power_spectrum, transform
from tfspk.models.layers.masking import Lengths, fill_padding, mirror_edges, time_mean

_SILENCE_DB = -100.0


class Spectrum(Frontend):
    """Equals `abs(librosa.stft(...)) ** power`, on a linear, logarithmic or decibel scale."""

    def call(
        self, waveforms: tf.Tensor, lengths: Lengths = None, training: bool = False
    ) -> tuple[tf.Tensor, Lengths]:
        options, edge = self.options, self.options.edge_samples // 2
        if options.min_level_db is not None:
            waveforms = _raised_to(options.min_level_db, waveforms, lengths)
        if options.center and options.pad_mode == "reflect":
            waveforms = mirror_edges(waveforms, lengths, edge, edge, repeat_edge=False)
        else:
            waveforms = tf.pad(fill_padding(waveforms, lengths), [[0, 0], [edge, edge]])
        frames = self.frames(waveforms) * filters.periodic_window(options)
        power = power_spectrum(frames, options.n_fft)
        bands = self.bands(power if options.power == 2 else tf.sqrt(power))
        counts = self.frame_counts(lengths)
        if options.scale == "db":
            return self._decibels(bands, counts), counts
        return tf.math.log(bands + options.log_offset) if options.scale == "log" else bands, counts

    def bands(self, spectra: tf.Tensor) -> tf.Tensor:
        return spectra

    def _decibels(self, bands: tf.Tensor, counts: Lengths) -> tf.Tensor:
        options, per_decade = self.options, 20 / self.options.power
        floor = 10 ** (_SILENCE_DB / per_decade)
        levels = per_decade / math.log(10) * tf.math.log(tf.maximum(bands, floor))
        if options.top_db is not None:
            peak = tf.reduce_max(fill_padding(levels, counts, _SILENCE_DB), [1, 2], keepdims=True)
            levels = tf.maximum(levels, peak - options.top_db)
        if options.db_range is not None:
            low, high = options.db_range
            levels = tf.clip_by_value((levels - low) / (high - low), 0, 1)
        return levels


class Mel(Spectrum):
    """Equals `librosa.feature.melspectrogram`."""

    def bands(self, spectra: tf.Tensor) -> tf.Tensor:
        return transform(spectra, filters.librosa_mel_bank(self.options))


def _raised_to(level_db: float, waveforms: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    """Amplifies each waveform whose root mean square is below this level of full scale."""
    power = tf.maximum(time_mean(tf.square(waveforms), lengths), 10 ** (_SILENCE_DB / 10))
    return waveforms * tf.maximum(10 ** (level_db / 20) * tf.math.rsqrt(power), 1.0)
