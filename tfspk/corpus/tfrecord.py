"""Writes TFRecords of `tf.train.Example` without TensorFlow, which takes seconds to import."""

import struct
from collections.abc import Sequence

import google_crc32c

CHECKSUM_BYTES = 4

# Field numbers from TensorFlow's example.proto and feature.proto.
_FEATURES = _ENTRY = _KEY = _BYTES_LIST = _ITEMS = 1
_VALUE = 2
_INT64_LIST = 3


def utterance_record(
    utterance: str, speaker: str, shape: Sequence[int], key: str, payload: bytes
) -> bytes:
    """One framed record, in which `payload` ends `CHECKSUM_BYTES` before the record does."""
    entries = [
        _entry("id", _BYTES_LIST, utterance.encode("utf-8", "surrogateescape")),
        _entry("speaker", _BYTES_LIST, speaker.encode("utf-8", "surrogateescape")),
        _entry("shape", _INT64_LIST, b"".join(map(_varint, shape))),
        _entry(key, _BYTES_LIST, payload),
    ]
    example = _field(_FEATURES, b"".join(entries))
    length = struct.pack("<Q", len(example))
    return b"".join([length, masked_checksum(length), example, masked_checksum(example)])


def _entry(key: str, kind: int, items: bytes) -> bytes:
    feature = _field(kind, _field(_ITEMS, items))
    return _field(_ENTRY, _field(_KEY, key.encode()) + _field(_VALUE, feature))


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protocol buffer field."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def masked_checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
