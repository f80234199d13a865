"""Reads and writes TFRecords of `tf.train.Example` without TensorFlow, which is slow to import.

The readers deal in byte ranges of the file, so that indexing can skip values without reading them.
"""

import io
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import google_crc32c

from tfspk.base.errors import UnusableAudio

CHECKSUM_BYTES = 4

# Field numbers from TensorFlow's example.proto and feature.proto.
FEATURES, FEATURE_LISTS = 1, 2
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
ITEMS = _ENTRY = _KEY = 1
_VALUE = 2

_KINDS = {BYTES_LIST: "bytes", FLOAT_LIST: "floats", INT64_LIST: "integers"}
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LENGTH = struct.Struct("<Q")
_HEADER_BYTES = _LENGTH.size + CHECKSUM_BYTES
_MAX_RECORD_BYTES = 2**31  # The limit of protocol buffers.
_MAX_VARINT_BYTES = 10
_MAX_KEY_BYTES = 200
_MAX_FIELDS = 10_000
_COMPRESSED_MARKS = (b"\x1f\x8b\x08", b"\x78\x9c")


class Malformed(Exception):
    """Says what is wrong with a file. `opened` turns it into an error that names the file."""


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    try:
        # Opening a named pipe would wait for ever.
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise Malformed("it is not a regular file")
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise UnusableAudio(path, "unreadable", str(error.strerror)) from error
    except Malformed as error:
        raise UnusableAudio(path, "unreadable", str(error)) from error


def read_bytes(file: BinaryIO, span: range) -> bytes:
    file.seek(span.start)
    raw = file.read(len(span))
    if len(raw) < len(span):
        raise Malformed(f"it is truncated before byte {span.stop:,}")
    return raw


def records(file: BinaryIO) -> Iterator[range]:
    """Yields the byte range of each record's message. Only the lengths' checksums are checked."""
    size, position = file.seek(0, io.SEEK_END), 0
    if not size:
        raise Malformed("it has 0 bytes")
    while position < size:
        header = read_bytes(file, range(position, position + _HEADER_BYTES))
        if masked_checksum(header[: _LENGTH.size]) != header[_LENGTH.size :]:
            if position:
                raise Malformed(f"it is damaged at byte {position:,}")
            packed = header.startswith(_COMPRESSED_MARKS)
            raise Malformed("it is compressed; unpack it" if packed else "it is no TFRecord file")
        start, (length,) = position + _HEADER_BYTES, _LENGTH.unpack_from(header)
        if length > _MAX_RECORD_BYTES:
            raise Malformed(f"a record claims {length:,} bytes, and the limit is 2 GiB")
        position = start + length + CHECKSUM_BYTES
        if position > size:
            raise Malformed(f"it is truncated: it has {size:,} bytes and needs {position:,}")
        yield range(start, start + length)


def read_verified(file: BinaryIO, record: range, part: range) -> bytes:
    """The bytes of `part`, once the whole record around it has matched its checksum."""
    message = read_bytes(file, record)
    if masked_checksum(message) != file.read(CHECKSUM_BYTES):
        raise Malformed(f"the record at byte {record.start - _HEADER_BYTES:,} fails its checksum")
    return message[part.start - record.start : part.stop - record.start]


def fields(file: BinaryIO, message: range, number: int) -> Iterator[range]:
    """Yields the content's byte range for each field of a message that has this number."""
    position = message.start
    for _ in range(_MAX_FIELDS):
        if position >= message.stop:
            return
        tag, start = _read_varint(file, position)
        if (wire_type := tag & 7) == _DELIMITED:
            length, start = _read_varint(file, start)
            stop = start + length
        elif wire_type == _VARINT:
            _, stop = _read_varint(file, start)
        elif wire_type in _FIXED_BYTES:
            stop = start + _FIXED_BYTES[wire_type]
        else:
            raise _no_protobuf(position)
        if stop > message.stop or not tag >> 3:
            raise _no_protobuf(position)
        if tag >> 3 == number:
            yield range(start, stop)
        position = stop
    raise Malformed(f"the message at byte {message.start:,} has over {_MAX_FIELDS:,} fields")


def features_by_key(
    file: BinaryIO, record: range, table: int, keys: tuple[str, ...]
) -> list[range]:
    """The byte range of each key's value. `table` is FEATURES or FEATURE_LISTS."""
    found = {}
    for entries in fields(file, record, table):
        for entry in fields(file, entries, _ENTRY):
            for key in fields(file, entry, _KEY):
                name = read_bytes(file, key[:_MAX_KEY_BYTES]).decode(errors="replace")
                found[name] = next(fields(file, entry, _VALUE), range(0))
    for name in keys:
        if name not in found:
            kind = "feature" if table == FEATURES else "feature list"
            raise Malformed(f"it has no {kind} '{name}' (it has {sorted(found)[:10]})")
    return [found[name] for name in keys]


def packed_values(file: BinaryIO, feature: range, kind: int, key: str) -> range:
    """The byte range of a feature's one string of bytes, or of its packed numbers."""
    lists = list(fields(file, feature, kind))
    items = list(fields(file, lists[0], ITEMS)) if len(lists) == 1 else []
    if len(items) != 1 or not items[0]:
        raise Malformed(f"its '{key}' is not one run of {_KINDS[kind]}")
    return items[0]


def _read_varint(file: BinaryIO, position: int) -> tuple[int, int]:
    """The number at `position`, and where it ends."""
    file.seek(position)
    value = 0
    for place, byte in enumerate(file.read(_MAX_VARINT_BYTES)):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, position + place + 1
    raise _no_protobuf(position)


def _no_protobuf(position: int) -> Malformed:
    return Malformed(f"it holds no valid tf.train.Example at byte {position:,}")


def utterance_record(
    utterance: str, speaker: str, shape: Sequence[int], key: str, payload: bytes
) -> bytes:
    """One framed record, in which `payload` ends `CHECKSUM_BYTES` before the record does."""
    entries = [
        _entry("id", BYTES_LIST, utterance.encode("utf-8", "surrogateescape")),
        _entry("speaker", BYTES_LIST, speaker.encode("utf-8", "surrogateescape")),
        _entry("shape", INT64_LIST, b"".join(map(_varint, shape))),
        _entry(key, BYTES_LIST, payload),
    ]
    example = _field(FEATURES, b"".join(entries))
    length = _LENGTH.pack(len(example))
    return b"".join([length, masked_checksum(length), example, masked_checksum(example)])


def _entry(key: str, kind: int, items: bytes) -> bytes:
    feature = _field(kind, _field(ITEMS, items))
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
