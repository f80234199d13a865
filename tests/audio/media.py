"""Writes small sound and video files with PyAV, with whatever time stamps a test wants."""

from dataclasses import dataclass, field

import av
import numpy as np

RATE = 16000


def sweep(seconds, rate=RATE, base=200):
    """A rising tone, so that no part looks like another."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (base * time + 90 * time**2))).astype(np.float32)


@dataclass
class Track:
    """`samples` is `[samples]` or `[samples, 2]`. `clock` moves a packet's time, in seconds."""

    samples: np.ndarray
    codec: str = "aac"
    clock: object = None
    default: bool = False
    rate: int = RATE
    options: dict = field(default_factory=dict)


def write(path, *tracks, video_from=None, title=None, format=None, **options):
    """With `video_from`, the file also has 2 s of picture that starts at that second."""
    with av.open(str(path), "w", format=format, options=options) as file:
        streams = [_add_stream(file, track) for track in tracks]
        if title:
            for owner in (file, *streams):
                owner.metadata["title"] = title
        packets = [] if video_from is None else _picture(file, video_from)
        file.start_encoding()
        for stream, track in zip(streams, tracks, strict=True):
            packets += _sound(stream, track)
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def _add_stream(file, track):
    layout = "mono" if track.samples.ndim == 1 else "stereo"
    stream = file.add_stream(track.codec, rate=track.rate, layout=layout, options=track.options)
    if track.default:
        stream.disposition = av.stream.Disposition.default.value
    return stream


def _sound(stream, track):
    planes = np.ascontiguousarray(np.atleast_2d(track.samples.T))
    packets, layout = [], stream.codec_context.layout.name
    for start in range(0, planes.shape[1], 320):
        part = np.ascontiguousarray(planes[:, start : start + 320])
        frame = av.AudioFrame.from_ndarray(part, format="fltp", layout=layout)
        frame.sample_rate, frame.pts = track.rate, start
        packets += stream.encode(frame)
    packets += stream.encode(None)
    for packet in packets if track.clock else ():
        seconds = track.clock(float(packet.pts * packet.time_base))
        packet.pts = packet.dts = round(seconds / packet.time_base)
    return packets


def _picture(file, start):
    stream = file.add_stream("mpeg4", rate=2)
    stream.codec_context.width = stream.codec_context.height = 32
    packets = []
    for number in range(4):
        frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")
        frame.pts = round(2 * start) + number
        packets += stream.encode(frame)
    return packets + stream.encode(None)
