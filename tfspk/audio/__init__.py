"""Decoding audio files, whole or in part, at a chosen rate."""

from tfspk.audio.recording import Recording, probe, read_audio
from tfspk.audio.resampling import convert

__all__ = ["Recording", "convert", "probe", "read_audio"]
