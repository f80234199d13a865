"""AMR's pauses. A phone stores one as frames of comfort noise, or of nothing."""

from collections.abc import Iterator

FRAMES_A_SECOND = 50
# By FFmpeg's name for the codec: the bytes in a frame of each type of speech (RFC 4867).
SPEECH_BYTES = {
    "amrnb": (13, 14, 16, 18, 20, 21, 27, 32),
    "amrwb": (18, 24, 33, 37, 41, 47, 51, 59, 61),
}
_COMFORT_NOISE_BYTES = 6


def speech_frames(packet: bytes, codec: str) -> Iterator[bytes | None]:
    """Each frame of a packet, or None where it belongs to a pause."""
    sizes, start = SPEECH_BYTES[codec], 0
    while start < len(packet):
        frame_type = packet[start] >> 3 & 15
        if frame_type < len(sizes):
            yield packet[start : start + sizes[frame_type]]
            start += sizes[frame_type]
        else:
            yield None
            start += _COMFORT_NOISE_BYTES if frame_type == len(sizes) else 1
