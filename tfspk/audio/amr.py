"""Splits AMR packets into frames. A phone stores a pause as comfort noise or as empty frames."""

from collections.abc import Iterator

FRAMES_A_SECOND = 50
# The size in bytes of each type of speech frame (RFC 4867), by FFmpeg's name for the codec.
SPEECH_BYTES = {
    "amrnb": (13, 14, 16, 18, 20, 21, 27, 32),
    "amrwb": (18, 24, 33, 37, 41, 47, 51, 59, 61),
}
_COMFORT_NOISE_BYTES = 6


def speech_frames(packet: bytes, codec: str) -> Iterator[bytes | None]:
    """Yields the bytes of each frame of a packet, or None for a frame that is part of a pause."""
    sizes, start = SPEECH_BYTES[codec], 0
    while start < len(packet):
        frame_type = packet[start] >> 3 & 15
        if frame_type < len(sizes):
            yield packet[start : start + sizes[frame_type]]
            start += sizes[frame_type]
        else:
            yield None
            start += _COMFORT_NOISE_BYTES if frame_type == len(sizes) else 1
